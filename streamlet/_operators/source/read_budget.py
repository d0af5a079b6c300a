"""Bounds the memory that a source's reads may take."""

from collections.abc import Hashable

BUDGET_BYTES = 64 * 2**20
SLOW_READ_S = 0.5


class ReadBudget:
    """A read's size is known only afterwards, so each reserves room before it starts.

    Queued chunks and prompt reads share one budget. Slow reads get a second of the same size, so
    that a few splits which hang keep no other waiting.
    """

    def __init__(self) -> None:
        self.queued_bytes = 0
        self._prompt: dict[Hashable, tuple[int, float]] = {}
        """The bytes and the start of each read, oldest first."""
        self._slow: dict[Hashable, int] = {}

    def reserve(self, read: Hashable, size_bytes: int, now: float, *, slow: bool) -> bool:
        for other, (other_bytes, began_at) in list(self._prompt.items()):
            if now >= began_at + SLOW_READ_S and self._reserve_slow(other, other_bytes):
                del self._prompt[other]
        used_bytes = self.queued_bytes + sum(size for size, _ in self._prompt.values())
        if used_bytes + size_bytes > BUDGET_BYTES:
            return False
        if slow:
            return self._reserve_slow(read, size_bytes)
        self._prompt[read] = size_bytes, now
        return True

    def release(self, read: Hashable) -> None:
        self._prompt.pop(read, None)
        self._slow.pop(read, None)

    def _reserve_slow(self, read: Hashable, size_bytes: int) -> bool:
        if sum(self._slow.values()) + size_bytes > BUDGET_BYTES:
            return False
        self._slow[read] = size_bytes
        return True
