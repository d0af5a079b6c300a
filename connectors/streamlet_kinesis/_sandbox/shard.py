"""One shard: its records, its sequence numbers and its rates."""

import bisect
import threading
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec

from streamlet_kinesis._sandbox.clock import TokenBucket
from streamlet_kinesis._sandbox.faults import Refusal
from streamlet_kinesis._sandbox.settings import MIB

RECORD_OVERHEAD_BYTES = 128


class WireRecord(msgspec.Struct, rename="pascal", omit_defaults=True, gc=False):
    sequence_number: str
    approximate_arrival_timestamp: float
    data: bytes
    partition_key: str | None = None


def stored_bytes(payloads: Sequence[bytes]) -> int:
    return sum(map(len, payloads)) + RECORD_OVERHEAD_BYTES * len(payloads)


class StoredShard:
    """An offset counts records from the shard's first, including those that have aged out.

    Records take every tenth sequence number after the shard's starting one, which leaves room for
    the numbers that Kinesis hands out between records.
    """

    def __init__(
        self,
        *,
        stream_serial: int,
        index: int,
        hash_keys: range,
        parents: Sequence[str],
        now: float,
        lock: threading.RLock,
    ) -> None:
        self.id = f"shardId-{index:012}"
        self.hash_keys = hash_keys
        self.parents = parents
        self.children: list[StoredShard] = []
        self.opened_at = now
        self.closed_at: float | None = None
        self.changed = threading.Condition(lock)
        self.read_calls, self.read_bytes = TokenBucket(5), TokenBucket(2 * MIB)
        self.written_records, self.written_bytes = TokenBucket(1000), TokenBucket(MIB)
        self.oldest = 0
        self._starting_sequence = int(f"49{stream_serial:020}{index:012}{0:022}")
        self._payloads: list[bytes] = []
        self._keys: list[str | None] = []
        self._times = array("d")

    @property
    def end(self) -> int:
        return self.oldest + len(self._payloads)

    def append(self, payloads: Sequence[bytes], keys: Sequence[str | None], now: float) -> None:
        arrival = max(now, self._times[-1]) if self._times else now
        self._payloads += payloads
        self._keys += keys
        self._times += array("d", [arrival]) * len(payloads)
        self.changed.notify_all()

    def close(self, now: float) -> None:
        self.closed_at = now
        self.changed.notify_all()

    def trim(self, horizon: float) -> int:
        """Drop the records from before `horizon`, and return the bytes that this frees."""
        count = bisect.bisect_left(self._times, horizon)
        if not count:
            return 0
        freed_bytes = stored_bytes(self._payloads[:count])
        del self._payloads[:count], self._keys[:count], self._times[:count]
        self.oldest += count
        return freed_bytes

    def read(self, offset: int, max_records: int, max_bytes: int) -> tuple[list[WireRecord], int]:
        """Return a page and the offset after it. Like Kinesis, skip what aged out in silence."""
        offset = max(offset, self.oldest)
        start = offset - self.oldest
        sizes = accumulate(map(len, self._payloads[start : start + max_records]))
        fitting = max(1, bisect.bisect_right(list(sizes), max_bytes))
        page = slice(start, start + min(fitting, max_records))
        payloads = self._payloads[page]
        sequences = self.sequences(range(offset, offset + len(payloads)))
        records = list(map(WireRecord, sequences, self._times[page], payloads, self._keys[page]))
        return records, offset + len(records)

    def millis_behind(self, offset: int, now: float) -> int:
        if offset >= self.end:
            return 0
        return max(1, round((now - self._times[offset - self.oldest]) * 1000))

    def sequences(self, offsets: range) -> list[str]:
        first = self._starting_sequence + 10
        return list(map(str, range(first + 10 * offsets.start, first + 10 * offsets.stop, 10)))

    def sequence_before(self, offset: int) -> str:
        """A number that follows every record before `offset` and belongs to none."""
        return str(self._starting_sequence + 10 * offset + 5)

    def offset_of(self, sequence: str, *, after: bool) -> int:
        number = int(sequence) if sequence.isdecimal() and len(sequence) <= 129 else 0
        records_up_to, beyond = divmod(number - self._starting_sequence, 10)
        if not 0 <= records_up_to <= self.end:
            raise Refusal(
                "InvalidArgumentException",
                f"StartingSequenceNumber {sequence} is invalid: it did not come from {self.id}",
            )
        return records_up_to if after or beyond else max(records_up_to - 1, 0)

    def offset_at(self, time: float) -> int:
        return self.oldest + bisect.bisect_left(self._times, time)

    def describe(self) -> dict[str, Any]:
        sequences = {"StartingSequenceNumber": str(self._starting_sequence)}
        if self.closed_at is not None:
            sequences["EndingSequenceNumber"] = self.sequence_before(self.end)
        return {
            "ShardId": self.id,
            **dict(zip(("ParentShardId", "AdjacentParentShardId"), self.parents, strict=False)),
            "HashKeyRange": self._describe_hash_keys(),
            "SequenceNumberRange": sequences,
        }

    def describe_children(self) -> list[dict[str, Any]]:
        return [
            {
                "ShardId": child.id,
                "ParentShards": list(child.parents),
                "HashKeyRange": child._describe_hash_keys(),
            }
            for child in self.children
        ]

    def _describe_hash_keys(self) -> dict[str, str]:
        return {
            "StartingHashKey": str(self.hash_keys.start),
            "EndingHashKey": str(self.hash_keys.stop - 1),
        }
