"""Timers, the clocks that they run on, and their order.

A timer is one int: its time in microseconds, with its kind in the lowest bits. So timers sort by
time, and at the same time by kind. These numbers are part of the stored format.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

from streamlet._api.times import END_OF_TIME

Clock = int
Kind = int

CLOCKS = WATERMARK, LATENESS, WALL = range(3)
"""What a timer waits for: the watermark, that less the allowed lateness, or the time of day."""

RELEASE, CHANGED, EVENT, CLEANUP, CLOCK = range(5)
"""A waiting record's turn; the mark of a window that has changed since its last early result;
the user's timer, or a window's or a match's end; the end of a window's lateness; a clock timer."""
CLOCK_OF = (WATERMARK, WATERMARK, WATERMARK, LATENESS, WALL)

KIND_BITS = 3
KIND_MASK = 2**KIND_BITS - 1
NEVER = END_OF_TIME + 1


def timer_of(time: int, kind: Kind) -> int:
    return time << KIND_BITS | kind


def times_of(timers: Iterable[int], kind: Kind) -> list[int]:
    return sorted(timer >> KIND_BITS for timer in timers if timer & KIND_MASK == kind)


class TimerQueue:
    """Keys that share a timer, as those of a window do, share one place in the heap."""

    def __init__(self) -> None:
        self._keys_at: dict[int, dict[Any, None]] = {}
        self._timers: list[int] = []

    def __len__(self) -> int:
        return len(self._keys_at)

    def add(self, timer: int, key: Any) -> None:
        due = self._keys_at.get(timer)
        if due is None:
            due = self._keys_at[timer] = {}
            heapq.heappush(self._timers, timer)
        due[key] = None

    def remove(self, timer: int, key: Any) -> None:
        due = self._keys_at.get(timer)
        if due is not None:
            due.pop(key, None)
            if not due:
                del self._keys_at[timer]
        if len(self._timers) > 2 * len(self._keys_at) + 1000:
            self._timers = sorted(self._keys_at)

    def first_time(self) -> int:
        """No timer is earlier, though the one at this time may have been removed."""
        return self._timers[0] >> KIND_BITS if self._timers else NEVER

    def pop_before(self, time: int) -> Iterator[tuple[int, Any]]:
        """Take out each timer and key, earliest first, with any that are added meanwhile."""
        limit = time << KIND_BITS
        while self._timers and self._timers[0] < limit:
            timer = heapq.heappop(self._timers)
            for key in self._keys_at.pop(timer, ()):
                yield timer, key
