"""Keeps a source's splits near each other in event time, so that a backfill's state stays small."""

import heapq
from collections.abc import Iterator
from itertools import count

from streamlet._api.times import END_OF_TIME, MICROS
from streamlet._operators.source.open_split import OpenSplit

MAX_LEAD_MICROS = 60 * MICROS
"""How far a split may run ahead of the others, beyond `max_delay`, before it is paused."""


class Alignment:
    """The fetcher asks `holds_back` before each read, and calls `release` when a split has moved.

    Both sets of splits are heaps, so the work for a batch does not grow with their number.
    """

    def __init__(self, max_delay_micros: int) -> None:
        self.slowest_elsewhere = END_OF_TIME
        """The lowest watermark of the splits that other workers and sources are reading."""
        self._lead = max_delay_micros + MAX_LEAD_MICROS
        self._limit = END_OF_TIME
        self._reading = _SplitHeap()
        self._paused = _SplitHeap()

    def is_ahead(self, split: OpenSplit) -> bool:
        """One read may span hours, so a lead counts only once it has lasted for a few.

        Otherwise every split but the slowest would be ahead, and they would be read in turn.
        """
        return split.recent_watermarks[0] > self._limit

    def holds_back(self, split: OpenSplit) -> bool:
        if is_ahead := self.is_ahead(split):
            self._paused.add(split, split.recent_watermarks[0])
        return is_ahead

    def track(self, split: OpenSplit) -> None:
        if split.reading:
            self._reading.add(split, split.watermark)

    def release(self) -> Iterator[OpenSplit]:
        """Work the limit out again, and yield the paused splits that may be within it now."""
        reading, paused = self._reading, self._paused
        while reading and (reading.time != reading.first.watermark or not reading.first.reading):
            self.track(reading.pop())
        self._limit = min(reading.time, self.slowest_elsewhere) + self._lead
        while paused and paused.time <= self._limit:
            yield paused.pop()


class _SplitHeap:
    """Splits by the time that each had when it was added. Times only rise, so `time` is a floor."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, OpenSplit]] = []
        self._members: set[OpenSplit] = set()
        self._order = count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def time(self) -> int:
        return self._heap[0][0] if self._heap else END_OF_TIME

    @property
    def first(self) -> OpenSplit:
        return self._heap[0][2]

    def add(self, split: OpenSplit, time: int) -> None:
        if split not in self._members:
            self._members.add(split)
            heapq.heappush(self._heap, (time, next(self._order), split))

    def pop(self) -> OpenSplit:
        split = heapq.heappop(self._heap)[2]
        self._members.remove(split)
        return split
