"""What every step has in common: its input, its outputs, its failures and its barriers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Protocol

from streamlet._api.errors import describe
from streamlet._api.failures import FailureHandler, blame_function
from streamlet._api.options import Options
from streamlet._api.steps import Step
from streamlet._api.times import BEFORE_TIME
from streamlet._dataflow.elements import MAX_BATCH_RECORDS, Barrier, Batch, Element, Watermark
from streamlet._operators.failure_handling import Blame, Decisions
from streamlet._scheduler.tasks import WHEN_WOKEN, Host, Task, sleep, until
from streamlet._store.manifest import SplitState, StepState
from streamlet._store.status import Counts

MAX_LETTER_BYTES = 8 * 2**20
"""A step that holds this much in dead letters asks for a checkpoint."""
SETTLED: Final = object()


class Input(Protocol):
    def take(self) -> Element | None: ...


class Output(Protocol):
    def has_room(self) -> bool:
        """Whether a batch may be sent. Barriers and watermarks need no room."""

    def send(self, element: Element) -> None: ...


@dataclass(slots=True)
class Snapshot:
    """One step's share of a checkpoint, on one worker."""

    splits: dict[str, SplitState] = field(default_factory=dict)
    parts: dict[int, bytes] = field(default_factory=dict)
    """Changed key groups, or this worker's transaction. An empty part is deleted."""
    watermark: int = BEFORE_TIME
    fired_early: bool = False
    letters: list[bytes] = field(default_factory=list)
    records_read: int = 0
    behind: bool = False
    """A split is failing, or is not yet caught up."""


@dataclass(slots=True, kw_only=True)
class Environment:
    """What a worker gives its operators."""

    host: Host
    options: Options
    worker: int
    handler: FailureHandler
    on_snapshot: Callable[[str, Snapshot], None]
    completed: int
    """The number of the newest checkpoint that is known to be complete."""
    closed: int
    """The newest that the coordinator is done with, commits and all, so that the next can start."""


class Operator:
    """Passes everything on unchanged, which is all that `union` does."""

    input: Input

    def __init__(self, step: Step, env: Environment) -> None:
        self.name = step.name
        self.outputs: list[Output] = []
        self.counts = Counts()
        self.decisions = Decisions(step.name, step.on_failure or env.handler, env.host, self.counts)
        self.last_barrier = env.completed
        self.blocked_since: float | None = None
        self._env = env
        self._host = env.host
        self._retrying = False

    def restore(self, state: StepState, parts: Sequence[tuple[int, memoryview]]) -> None:
        """Load this worker's share of a checkpoint."""

    def open(self) -> Task[None]:
        yield from ()

    def tasks(self) -> list[Task[None]]:
        """What runs for as long as the worker does."""
        return [self._consume()]

    def close(self) -> Task[None]:
        yield from ()

    def pending(self) -> int:
        return 0

    def holdup(self) -> str | None:
        """Why this step is not moving, if that is its own doing."""
        failure = self.decisions.last_retried
        if self._retrying and failure:
            cause = f"{describe(failure.error)} (attempt {failure.attempt})"
            return f'"{self.name}" is retrying a record: {cause}'
        return None

    def wants_checkpoint(self) -> bool:
        return self.decisions.letter_bytes >= MAX_LETTER_BYTES

    def _consume(self) -> Task[None]:
        """One element at a time, so a barrier cannot pass a record that is still being retried."""
        while True:
            element = self.input.take()
            if element is None:
                yield WHEN_WOKEN
            else:
                yield from self._handle(element)

    def _handle(self, element: Element) -> Task[None]:
        if isinstance(element, Batch):
            yield from until(self._may_hold_more)
            yield from self._on_batch(element)
            self.counts.records_in += len(element.values)
        elif isinstance(element, Watermark):
            yield from self._on_watermark(element)
        else:
            yield from self._on_barrier(element)

    def _may_hold_more(self) -> bool:
        # Only a checkpoint that has passed is waited for: a later one's barrier is behind us.
        return not (self.last_barrier > self._env.closed and self.wants_checkpoint())

    def _on_batch(self, batch: Batch) -> Task[None]:
        return self._emit(batch)

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        self._broadcast(watermark)
        yield from ()

    def _on_barrier(self, barrier: Barrier) -> Task[None]:
        snapshot = yield from self._snapshot(barrier)
        snapshot.letters = self.decisions.take_letters()
        self.last_barrier = barrier.number
        self._broadcast(barrier)
        self._env.on_snapshot(self.name, snapshot)

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        """Settle whatever is still open, and save the step's state."""
        yield from ()
        return Snapshot()

    def _broadcast(self, element: Watermark | Barrier) -> None:
        for output in self.outputs:
            output.send(element)

    def _emit(self, batch: Batch) -> Task[None]:
        self.counts.records_out += len(batch.values)
        return self._send(batch, self.outputs)

    def _send(self, batch: Batch, outputs: Sequence[Output]) -> Task[None]:
        for part in batch.cut(MAX_BATCH_RECORDS):
            for output in outputs:
                if not output.has_room():
                    self.blocked_since = self._host.now()
                    yield from until(output.has_room)
                    self.counts.blocked_s += self._host.now() - self.blocked_since
                    self.blocked_since = None
                output.send(part)

    def _apply(
        self, function: Callable[[Any], Any], batch: Batch, blame: Blame = blame_function
    ) -> Task[tuple[list[Any], Batch]]:
        """Call `function` on each record. Return the results, and the records that they are of."""
        results: list[Any] = []
        mended: dict[int, Any] = {}
        for value in batch.values:
            try:
                results.append(function(value))
            except Exception as error:
                index = len(results)
                result, mended[index] = yield from self._settle(
                    function, value, error, blame, batch, index
                )
                results.append(result)
        if not mended:
            return results, batch
        values = [mended.get(index, value) for index, value in enumerate(batch.values)]
        keep = [result is not SETTLED for result in results]
        return [r for r in results if r is not SETTLED], batch.with_values(values).where(keep)

    def _settle(
        self,
        function: Callable[[Any], Any],
        record: Any,
        error: Exception,
        blame: Blame,
        batch: Batch | None = None,
        index: int = 0,
    ) -> Task[tuple[Any, Any]]:
        """Park on a failed call until the handler is done with it, so that order holds.

        Return the result, or `SETTLED`, and the record as the handler last left it.
        """
        origin = batch.origin(index) if batch else None
        ordinal = self.counts.records_in + index if batch else None
        attempt = 1
        while retry := self.decisions.decide(
            record, error, blame(error), ordinal=ordinal, origin=origin, attempt=attempt
        ):
            delay_s, record = retry
            self._retrying = True
            yield from sleep(self._host, delay_s)
            self._retrying = False
            try:
                return function(record), record
            except Exception as next_error:
                error, attempt = next_error, attempt + 1
        return SETTLED, record
