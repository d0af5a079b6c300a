"""Which keys are due at which event time."""

import heapq
from collections.abc import Iterator
from typing import Any


class TimerQueue:
    """Keys that share a time, as those of a window do, share one place in the heap."""

    def __init__(self) -> None:
        self._groups_by_key_at: dict[int, dict[Any, int]] = {}
        self._times: list[int] = []

    def add(self, time: int, key: Any, group: int) -> None:
        due = self._groups_by_key_at.get(time)
        if due is None:
            due = self._groups_by_key_at[time] = {}
            heapq.heappush(self._times, time)
        due[key] = group

    def remove(self, time: int, key: Any) -> None:
        due = self._groups_by_key_at.get(time)
        if due is not None:
            due.pop(key, None)
            if not due:
                del self._groups_by_key_at[time]
        if len(self._times) > 2 * len(self._groups_by_key_at) + 1000:
            self._times = sorted(self._groups_by_key_at)

    def pop_before(self, limit: int) -> Iterator[tuple[int, Any, int]]:
        """Take out each time, key and group, earliest first, with any that are added meanwhile."""
        while self._times and self._times[0] < limit:
            time = heapq.heappop(self._times)
            for key, group in self._groups_by_key_at.pop(time, {}).items():
                yield time, key, group
