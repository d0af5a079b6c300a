"""Which keys are due at which event time."""

import heapq
from collections.abc import Iterator
from typing import Any


class TimerQueue:
    """Keys that share a time, as those of a window do, share one place in the heap."""

    def __init__(self) -> None:
        self._keys_at: dict[int, dict[Any, None]] = {}
        self._times: list[int] = []

    def __len__(self) -> int:
        return len(self._keys_at)

    def add(self, time: int, key: Any) -> None:
        due = self._keys_at.get(time)
        if due is None:
            due = self._keys_at[time] = {}
            heapq.heappush(self._times, time)
        due[key] = None

    def remove(self, time: int, key: Any) -> None:
        due = self._keys_at.get(time)
        if due is not None:
            due.pop(key, None)
            if not due:
                del self._keys_at[time]
        if len(self._times) > 2 * len(self._keys_at) + 1000:
            self._times = sorted(self._keys_at)

    def has_any_before(self, limit: int) -> bool:
        return bool(self._times) and self._times[0] < limit

    def pop_before(self, limit: int) -> Iterator[tuple[int, Any]]:
        """Take out each time and key, earliest first, with any that are added meanwhile."""
        while self._times and self._times[0] < limit:
            time = heapq.heappop(self._times)
            for key in self._keys_at.pop(time, ()):
                yield time, key
