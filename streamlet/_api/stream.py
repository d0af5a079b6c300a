"""The fluent API. Each method adds a step to the job's graph, and does no I/O."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar, overload

from typing_extensions import TypeForm

from streamlet._api.console import Console
from streamlet._api.context import Context
from streamlet._api.errors import InvalidJob
from streamlet._api.failures import FailureHandler
from streamlet._api.sinks import Sink
from streamlet._api.steps import (
    IDLE_AFTER_S,
    LATE,
    Edge,
    FoldStep,
    Function,
    FunctionStep,
    Graph,
    MapBatchStep,
    ProcessStep,
    Routing,
    SinkStep,
    Step,
    check_count,
    check_function,
    check_name,
    source_to_stamp,
    user_line,
)
from streamlet._api.times import Duration, Instant, duration_micros, seconds
from streamlet._api.windows import Window, WindowResult

T = TypeVar("T", covariant=True)
U = TypeVar("U")
K = TypeVar("K")
S = TypeVar("S")

MAX_CONCURRENCY = 1024


class Stream(Generic[T]):
    """Records on their way through a job. Use one twice to branch: each branch gets them all."""

    def __init__(self, graph: Graph, edge: Edge) -> None:
        self._graph = graph
        self._edge = edge

    def map(
        self, fn: Callable[[T], U], *, on_failure: FailureHandler[T] | None = None
    ) -> "Stream[U]":
        """Replace each record with what `fn` returns."""
        return self._apply("map", fn, on_failure)

    def filter(
        self, fn: Callable[[T], object], *, on_failure: FailureHandler[T] | None = None
    ) -> "Stream[T]":
        """Keep the records for which `fn` is true."""
        return self._apply("filter", fn, on_failure)

    def flat_map(
        self, fn: Callable[[T], Iterable[U]], *, on_failure: FailureHandler[T] | None = None
    ) -> "Stream[U]":
        """Replace each record with any number of others."""
        return self._apply("flat_map", fn, on_failure)

    def map_batch(
        self,
        fn: Callable[[list[T]], Awaitable[Iterable[U]] | Iterable[U]],
        *,
        max_size: int,
        max_wait: Duration,
        concurrency: int = 1,
        on_failure: FailureHandler[T] | None = None,
    ) -> "Stream[U]":
        """Call a blocking or async `fn` on lists of records. It returns one result for each."""
        check_function(fn, "map_batch", "values", may_be_async=True)
        return self._then(
            MapBatchStep,
            "map_batch",
            on_failure,
            function=fn,
            max_size=check_count(max_size, "max_size"),
            max_wait_s=seconds(max_wait, "max_wait"),
            concurrency=check_count(concurrency, "concurrency", most=MAX_CONCURRENCY),
        )

    def event_time(
        self,
        fn: Callable[[T], Instant],
        *,
        max_delay: Duration = 0,
        idle_after: Duration = IDLE_AFTER_S,
        follow_clock: bool = False,
        on_failure: FailureHandler[T] | None = None,
    ) -> "Stream[T]":
        """Give each record the time that `fn` returns: once a source, before `union` or `key_by`.

        A split's watermark trails its newest time by `max_delay`. A split that is caught up, and
        has brought no record here for `idle_after`, stops holding time back. With `follow_clock`,
        time goes on by the clock while every split is idle.
        """
        if isinstance(fn, str):
            raise InvalidJob(
                f"event_time ({user_line()}) needs a function, not {fn!r}: "
                'for the time of arrival, pass event_time="arrival" to job.source'
            )
        check_function(fn, "event_time", "value")
        source = source_to_stamp(self._edge)
        source.set_timing(max_delay, idle_after, follow_clock)
        stamped = self._then(Step, "event_time", on_failure)
        source.event_time, source.stamped_by = fn, stamped._edge.step.name
        return stamped

    @overload
    def union(self, other: "Stream[U]", /) -> "Stream[T | U]": ...

    @overload
    def union(self, *others: "Stream[U]") -> "Stream[T | U]": ...

    def union(self, *others: "Stream[Any]") -> "Stream[Any]":
        """Merge streams of this job. Each keeps its own order."""
        if not all(isinstance(other, Stream) and other._graph is self._graph for other in others):
            raise InvalidJob("union takes streams of the same job, before any key_by")
        edges = tuple(stream._edge for stream in (self, *others))
        return self._then(Step, "union", None, inputs=edges)

    def key_by(
        self, fn: Callable[[T], K], *, on_failure: FailureHandler[T] | None = None
    ) -> "KeyedStream[K, T]":
        """Send records with equal keys to the same worker, for `process` or `window`."""
        step = self._apply("key_by", fn, on_failure)._edge.step
        return KeyedStream(Stream(self._graph, Edge(step, routing=Routing.BY_KEY)))

    def sink(self, sink: Sink[T], *, id: str, on_failure: FailureHandler[T] | None = None) -> None:
        """Write the records out. No checkpoint passes one that is not settled."""
        if not isinstance(sink, Sink):
            raise InvalidJob(f"sink() needs a sink, such as KafkaSink(topic), not {sink!r}")
        self._then(SinkStep, "sink", on_failure, id=check_name(id, "an id"), sink=sink)

    def print(self) -> None:
        """Write each record to standard output."""
        self._then(SinkStep, "print", None, sink=Console(silent=False))

    def discard(self) -> None:
        """End the stream on purpose."""
        self._then(SinkStep, "discard", None, sink=Console(silent=True))

    def _then(
        self,
        make: type[Step],
        kind: str,
        on_failure: FailureHandler | None,
        id: str = "",
        **fields: Any,
    ) -> "Stream[Any]":
        """Add a step that reads this stream, unless `fields` gives it other `inputs`."""
        name = id or self._graph.name_for(kind, fields.get("function"))
        fields.setdefault("inputs", (self._edge,))
        step = self._graph.add(make(kind=kind, name=name, on_failure=on_failure, **fields))
        return Stream(self._graph, Edge(step))

    def _apply(self, kind: str, fn: Function, on_failure: FailureHandler | None) -> "Stream[Any]":
        check_function(fn, kind, "value")
        return self._then(FunctionStep, kind, on_failure, function=fn)


class KeyedStream(Generic[K, T]):
    """Records with keys. Go on with `process` or `window`."""

    def __init__(self, stream: Stream[T]) -> None:
        self._stream = stream

    def process(
        self,
        fn: Callable[[T, Context[K, S]], Iterable[U] | None],
        *,
        state: TypeForm[S],
        id: str,
        initial: Callable[[], S] | None = None,
        on_timer: Callable[[Context[K, S]], Iterable[U] | None] | None = None,
        ttl: Duration | None = None,
        migrate: Callable[[Any], Any] | None = None,
        on_failure: FailureHandler[T] | None = None,
    ) -> Stream[U]:
        """Call `fn(value, ctx)` with its key's state. It yields, or returns a list or None."""
        check_function(fn, "process", "value", "ctx")
        check_function(on_timer, "on_timer", "ctx", optional=True)
        check_function(migrate, "migrate", "old", optional=True)
        return self._stream._then(
            ProcessStep,
            "process",
            on_failure,
            id=check_name(id, "an id"),
            function=fn,
            state_type=state,
            initial=initial,
            migrate=migrate,
            on_timer=on_timer,
            ttl_micros=None if ttl is None else duration_micros(ttl, "ttl", allow_zero=False),
        )

    def window(self, window: Window, /) -> "WindowedStream[K, T]":
        """Group each key's records by event time."""
        if not isinstance(window, Window):
            raise InvalidJob(
                "window() needs Tumbling(size), Sliding(size, every=...) or Session(gap), "
                f"not {window!r}"
            )
        return WindowedStream(self._stream, window)


class WindowedStream(Generic[K, T]):
    """Keyed records in windows. Go on with `fold`."""

    def __init__(self, stream: Stream[T], window: Window) -> None:
        self._stream = stream
        self._window = window

    def fold(
        self,
        fn: Callable[[S, T], S],
        *,
        state: TypeForm[S],
        id: str,
        initial: Callable[[], S] | None = None,
        merge: Callable[[S, S], S] | None = None,
        migrate: Callable[[Any], S] | None = None,
        on_failure: FailureHandler[T] | None = None,
    ) -> "FoldedStream[WindowResult[K, S], T]":
        """Reduce each window with `fn(state, value)`. `merge` joins two sessions that meet."""
        check_function(fn, "fold", "state", "value")
        check_function(merge, "merge", "state", "other", optional=True)
        check_function(migrate, "migrate", "old", optional=True)
        results = self._stream._then(
            FoldStep,
            "fold",
            on_failure,
            id=check_name(id, "an id"),
            function=fn,
            state_type=state,
            initial=initial,
            migrate=migrate,
            window=self._window,
            merge=merge,
        )
        return FoldedStream(results._graph, results._edge)


class FoldedStream(Stream[U], Generic[U, T]):
    """The results of windows."""

    @property
    def late(self) -> Stream[T]:
        """Records that came after their windows closed. If unread, they are dead-lettered."""
        return Stream(self._graph, Edge(self._edge.step, LATE))
