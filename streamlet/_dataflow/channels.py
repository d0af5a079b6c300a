"""Queues between steps, and the gates that align barriers and merge watermarks."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from streamlet._api.times import BEFORE_TIME
from streamlet._dataflow.elements import Barrier, Batch, Element, Watermark


class Channel:
    """From one step to the next. It is an `Output`, and alone it serves as an `Input`."""

    def __init__(self, on_taken: Callable[[], None]) -> None:
        self._elements: deque[Element] = deque()
        self._on_taken = on_taken
        self._room = 1
        self.on_sent: Callable[[], object] = bool

    def has_room(self) -> bool:
        return self._room > 0

    def send(self, element: Element) -> None:
        elements = self._elements
        if isinstance(element, Batch):
            self._room -= 1
        elif isinstance(element, Watermark) and elements and isinstance(elements[-1], Watermark):
            elements.pop()  # Watermarks need no room, so this is what keeps them from piling up.
        elements.append(element)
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
    """Several channels as one input.

    A channel that has brought the barrier is not read until all have. Its sender runs out of room,
    but only with records from behind the barrier, so nothing ahead of the barrier ever waits on it.
    """

    def __init__(self, channels: Mapping[Channel, frozenset[str]]) -> None:
        """Takes each channel with the sources that feed it."""
        self._ready: dict[Channel, None] = {}
        """Channels that may hold something, in the order of their turns."""
        self._aligned: dict[Channel, None] = {}
        self._barrier: Barrier | None = None
        self._unmerged = 0
        for channel in channels:
            channel.on_sent = partial(self._ready.setdefault, channel)
        self._sources = channels
        self._watermarks = {c: Watermark(BEFORE_TIME, sources) for c, sources in channels.items()}
        self._watermark = Watermark(BEFORE_TIME, frozenset().union(*channels.values()))

    def take(self) -> Element | None:
        while True:
            if batch := self._scan():
                return batch
            if not self._unmerged:
                return self._release_barrier()
            self._unmerged = 0
            before, self._watermark = self._watermark, self._merged()
            if self._watermark != before:
                return self._watermark

    def _scan(self) -> Batch | None:
        # Merging watermarks costs as much as there are channels, so it waits that many elements.
        while self._ready and self._unmerged < len(self._sources):
            channel = next(iter(self._ready))
            del self._ready[channel]
            if channel in self._aligned or (element := channel.take()) is None:
                continue
            self._ready[channel] = None
            if isinstance(element, Batch):
                self._unmerged += bool(self._unmerged)
                return element
            if isinstance(element, Barrier):
                self._aligned[channel] = None
                self._barrier = element
            else:
                self._watermarks[channel] = element
                self._unmerged += 1
        return None

    def _release_barrier(self) -> Barrier | None:
        if len(self._aligned) < len(self._sources):
            return None
        self._ready.update(self._aligned)
        self._aligned.clear()
        return self._barrier

    def _merged(self) -> Watermark:
        """An idle input holds no time back, but only one that shares no source with the others.

        One that does share a source may merely be slower to say that the source is active again.
        """
        marks = self._watermarks
        active = frozenset().union(*(mark.active for mark in marks.values()))

        def slowest_of(sources: frozenset[str]) -> int:
            return min(marks[c].time for c, fed_by in self._sources.items() if fed_by & sources)

        time = slowest_of(active) if active else max(map(slowest_of, set(self._sources.values())))
        return Watermark(max(time, self._watermark.time), active)
