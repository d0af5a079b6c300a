"""Bounds the memory that a source's reads may take."""

import math
from collections.abc import Hashable

BUDGET_BYTES = 64 * 2**20
SLOW_READ_S = 0.5


class ReadBudget:
    """A read's size is known only afterwards, so each reserves room before it starts.

    Queued chunks and prompt reads share one budget. A read that proves slow moves to a second of
    the same size, so that a few splits which hang keep no other waiting.
    """

    def __init__(self) -> None:
        self.queued_bytes = 0
        self._prompt: dict[Hashable, tuple[int, float]] = {}
        """Each read's bytes, and when it will count as slow."""
        self._slow: dict[Hashable, int] = {}

    def reserve(self, read: Hashable, size_bytes: int, now: float) -> bool:
        for other, (other_bytes, slow_at) in list(self._prompt.items()):
            if now >= slow_at and sum(self._slow.values()) + other_bytes <= BUDGET_BYTES:
                self._slow[other] = self._prompt.pop(other)[0]
        used_bytes = self.queued_bytes + sum(size for size, _ in self._prompt.values())
        if has_room := used_bytes + size_bytes <= BUDGET_BYTES:
            self._prompt[read] = size_bytes, now + SLOW_READ_S
        return has_room

    def frees_room_at(self, now: float) -> float:
        """When the next read will count as slow, unless it has returned by then."""
        return min((at for _, at in self._prompt.values() if at > now), default=math.inf)

    def release(self, read: Hashable) -> None:
        self._prompt.pop(read, None)
        self._slow.pop(read, None)
