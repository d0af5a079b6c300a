"""The queues between steps, and the gate that aligns barriers and merges watermarks."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from streamlet._api.times import BEFORE_TIME
from streamlet._dataflow.elements import Barrier, Batch, Element, Watermark


class Input(Protocol):
    """Everything that reaches one operator."""

    port: int
    """The input port at which the last batch was taken."""

    def take(self) -> Element | None: ...


class Output(Protocol):
    """The sending end of one edge."""

    def has_room(self) -> bool:
        """Whether a batch may be sent. Barriers and watermarks need no room."""

    def send(self, element: Element) -> None: ...


class Channel:
    """A queue from one sender to one operator. It is an `Output`, and alone it is an `Input`."""

    def __init__(
        self, on_taken: Callable[[], None], port: int = 0, sources: frozenset[str] = frozenset()
    ) -> None:
        """`sources` are those upstream. `on_taken` is called when a batch has left."""
        self.port = port
        self.sources = sources
        self.on_sent: Callable[[], object] | None = None
        self._elements: deque[Element] = deque()
        self._on_taken = on_taken
        self._room = 1

    def has_room(self) -> bool:
        return self._room > 0

    def send(self, element: Element) -> None:
        elements = self._elements
        if isinstance(element, Batch):
            self._room -= 1
        elif isinstance(element, Watermark) and elements and isinstance(elements[-1], Watermark):
            elements.pop()  # Watermarks need no room, so without this they could pile up.
        elements.append(element)
        if self.on_sent:
            self.on_sent()

    def take(self) -> Element | None:
        if not self._elements:
            return None
        element = self._elements.popleft()
        if isinstance(element, Batch):
            self._room += 1
            self._on_taken()
        return element


class Gate:
    """Several channels as one `Input`: their batches in turn, one watermark and one barrier.

    A channel that has brought the barrier is not read again until all have. That cannot deadlock:
    its sender is left waiting only with records that come after the barrier.
    """

    def __init__(self, channels: Sequence[Channel]) -> None:
        self.port = 0
        self._ready: dict[Channel, None] = {}
        """Channels that may hold something, in the order of their turns."""
        self._aligned: dict[Channel, None] = {}
        self._barrier: Barrier | None = None
        self._taken_unmerged = 0
        """Elements taken since the first watermark that is not yet merged, itself included."""
        for channel in channels:
            channel.on_sent = partial(self._ready.setdefault, channel)
        self._watermarks = {c: Watermark(BEFORE_TIME, c.sources) for c in channels}
        self._watermark = Watermark(BEFORE_TIME, frozenset().union(*(c.sources for c in channels)))

    def take(self) -> Element | None:
        while True:
            if batch := self._next_batch():
                return batch
            if not self._taken_unmerged:
                return self._release_barrier()
            self._taken_unmerged = 0
            before, self._watermark = self._watermark, self._merged()
            if self._watermark != before:
                return self._watermark

    def _next_batch(self) -> Batch | None:
        # A merge looks at every channel. Taking as many elements between two spreads that cost.
        while self._ready and self._taken_unmerged < len(self._watermarks):
            channel = next(iter(self._ready))
            del self._ready[channel]
            if channel in self._aligned or (element := channel.take()) is None:
                continue
            self._ready[channel] = None
            if isinstance(element, Batch):
                if self._taken_unmerged:
                    self._taken_unmerged += 1
                self.port = channel.port
                return element
            if isinstance(element, Barrier):
                self._aligned[channel] = None
                self._barrier = element
            else:
                self._watermarks[channel] = element
                self._taken_unmerged += 1
        return None

    def _release_barrier(self) -> Barrier | None:
        if len(self._aligned) < len(self._watermarks):
            return None
        self._ready.update(self._aligned)
        self._aligned.clear()
        return self._barrier

    def _merged(self) -> Watermark:
        """The lowest watermark, leaving out idle channels.

        An idle channel still counts if another says that one of its sources is active: that word,
        and the records which came with it, may simply not have reached it yet.
        """
        marks = self._watermarks
        active = frozenset().union(*(mark.active for mark in marks.values()))

        def slowest_of(sources: frozenset[str]) -> int:
            return min(mark.time for channel, mark in marks.items() if channel.sources & sources)

        time = slowest_of(active) if active else max(map(slowest_of, {c.sources for c in marks}))
        return Watermark(max(time, self._watermark.time), active)
