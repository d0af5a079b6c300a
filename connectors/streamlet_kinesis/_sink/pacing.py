"""How fast a writer calls PutRecords, so that a record is seldom throttled again and again."""

import math
from collections.abc import Callable, Sequence

from streamlet_kinesis._sink.key_queues import QueuedRecord

_CALL_RECORDS = 500
_CALL_BYTES = 5 * 2**20
_MAX_CALLS = 4
_SHARD_RECORDS_PER_S = 1000
_SHARD_BYTES_PER_S = 1_000_000
_MAX_PAUSE_S = 1.0
_CALL_WORTH_S = 0.1
"""A call carries this many seconds of the rate, so that no writer takes a shard's whole second."""
_OVERLOAD_SHARE, _OVERLOAD_THROTTLES = 0.1, 3
"""The stream is overloaded if it refuses more of a call than this, or one record so often."""
_ONE_OVERLOAD_S = 0.25
"""Calls that were under way together come back within this time, and make one cut."""
_CUT = 0.7
_LEAST_SHARDS = 0.1
"""Throttling may be another producer's doing, and then slowing down any more would not end it."""
_DOUBLING_S = 3.0
_MEMORY_S = 1.0


class Pacing:
    """A throttle makes the writer pause. If the stream is overloaded, it also goes on slower.

    Each overload cuts the rate to below what the stream has lately taken. It then grows again, at
    first slowly and then ever faster. So writers that share a shard each find their share of it.
    Rates are in shards, which covers both of a shard's limits: its records and its bytes.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.max_calls = 1
        """How many calls may be under way."""
        self._now = now
        self._next_call_at = self._cut_at = self._reported_at = -math.inf
        self._cut_to_shards = math.inf
        self._taken_lately_s = 0.0
        """How long one shard would need for what was taken. It decays over `_MEMORY_S`."""

    def is_paused(self) -> bool:
        return self._now() < self._next_call_at

    def call_size(self) -> tuple[int, int]:
        """The most records, and the most bytes, for the next call."""
        worth_s = self._shards() * _CALL_WORTH_S
        records = min(_CALL_RECORDS, worth_s * _SHARD_RECORDS_PER_S)
        return round(records), round(min(_CALL_BYTES, worth_s * _SHARD_BYTES_PER_S))

    def note_call(self, entries: Sequence[QueuedRecord]) -> None:
        # A call may be a little late, as the writer is only polled. That must not lower the rate.
        due_at = max(self._next_call_at, self._now() - _CALL_WORTH_S / 4)
        needed_s = _one_shard_needs_s(entries) / self._shards()
        self._next_call_at = due_at + min(needed_s, _MAX_PAUSE_S)

    def note_reply(self, taken: Sequence[QueuedRecord], throttled: Sequence[QueuedRecord]) -> None:
        now = self._now()
        self._taken_lately_s *= math.exp((self._reported_at - now) / _MEMORY_S)
        self._taken_lately_s += _one_shard_needs_s(taken)
        self._reported_at = now
        if not throttled:
            self.max_calls = min(self.max_calls + 1, _MAX_CALLS)
            return
        self.max_calls = 1
        self.pause(min(_one_shard_needs_s(throttled), _MAX_PAUSE_S))
        for entry in throttled:
            entry.throttles += 1
        if _shows_overload(taken, throttled) and now >= self._cut_at + _ONE_OVERLOAD_S:
            shards = min(self._shards(), self._taken_lately_s / _MEMORY_S)
            self._cut_to_shards, self._cut_at = max(_LEAST_SHARDS, _CUT * shards), now

    def pause(self, duration_s: float) -> None:
        self._next_call_at = max(self._next_call_at, self._now() + duration_s)

    def _shards(self) -> float:
        doublings = ((self._now() - self._cut_at) / _DOUBLING_S) ** 2
        return self._cut_to_shards * math.pow(2, min(doublings, 64))


def _shows_overload(taken: Sequence[QueuedRecord], throttled: Sequence[QueuedRecord]) -> bool:
    is_much = len(throttled) > _OVERLOAD_SHARE * (len(taken) + len(throttled))
    return is_much or any(entry.throttles >= _OVERLOAD_THROTTLES for entry in throttled)


def _one_shard_needs_s(entries: Sequence[QueuedRecord]) -> float:
    size_bytes = sum(entry.size_bytes for entry in entries)
    return max(len(entries) / _SHARD_RECORDS_PER_S, size_bytes / _SHARD_BYTES_PER_S)
