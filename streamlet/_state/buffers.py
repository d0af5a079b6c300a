"""Records that wait in state, in order of time: for a join's other side, or for their turn."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from streamlet._state.entries import Entries
from streamlet._state.rows import BUFFERED, entry_prefix
from streamlet._state.subkeys import AFTER_ALL
from streamlet._state.values import ValueCodec

MAX_IN_ROW = 64
MAX_POPPED = 1000
Waiting = tuple[int, Any, bool]
"""A record's time, its value, and whether it has found a match."""
_time_of = itemgetter(0)


class Buffer:
    """One input port's records, by key. Those of one time keep the order in which they came.

    A key's newest few are plain objects, which its row holds. When there are more, `store` makes
    each an entry of its own, so that a hot key is never written, or held in memory, whole.
    """

    def __init__(self, port: int, codec: ValueCodec, entries: Entries) -> None:
        self.in_row: dict[Any, list[Waiting]] = {}
        self.stored: dict[Any, tuple[int, int]] = {}
        """How many entries a key has, and the number of its next."""
        self.crowded: dict[Any, None] = {}
        """Keys that are due for `store`."""
        self._kind = BUFFERED[port]
        self._codec = codec
        self._entries = entries

    def __contains__(self, key: Any) -> bool:
        return key in self.in_row or key in self.stored

    def add(self, key: Any, record: Waiting) -> bool:
        """Return whether it is the key's only one."""
        records = self.in_row.get(key)
        if records is None:
            self.in_row[key] = [record]
            return key not in self.stored
        insort(records, record, key=_time_of)
        if len(records) > MAX_IN_ROW:
            self.crowded[key] = None
        return False

    def first_time(self, key: Any) -> int | None:
        time = records[0][0] if (records := self.in_row.get(key)) else None
        if key in self.stored:
            stored = _time_in(next(self._scan(key))[0])
            return stored if time is None else min(time, stored)
        return time

    def pop(self, key: Any) -> Waiting:
        """The earliest."""
        records = self.in_row.get(key, [])
        if key in self.stored:
            id, row = next(self._scan(key))
            if not records or _time_in(id) <= records[0][0]:
                return self._take_stored(key, [(id, row)])[0]
        if len(records) == 1:
            del self.in_row[key]
        return records.pop(0)

    def pop_before(self, key: Any, time: int) -> tuple[Sequence[Waiting], int | None]:
        """Those from before `time`, or the first of very many, and the time of the next."""
        records = self.in_row.get(key)
        if key not in self.stored:
            if records is None:
                return (), None
            if records[-1][0] < time:
                return self.in_row.pop(key), None
        taken: list[Waiting] = []
        if key in self.stored:
            rows = list(islice(self._scan(key, stop=_packed(time)), MAX_POPPED))
            taken = self._take_stored(key, rows)
            if len(taken) == MAX_POPPED:
                time = taken[-1][0]
        if records and (count := bisect_left(records, time, key=_time_of)):
            taken = sorted(taken + records[:count], key=_time_of)
            del records[:count]
            if not records:
                del self.in_row[key]
        return taken, self.first_time(key)

    def between(self, key: Any, first: int, last: int, mark: bool) -> Sequence[Waiting]:
        """Both times are included. With `mark`, those records have found a match.

        The result may be the key's own list, so it holds only until that changes.
        """
        found: Sequence[Waiting] = ()
        if records := self.in_row.get(key):
            start, found = 0, records
            if records[0][0] < first or records[-1][0] > last:
                start = bisect_left(records, first, key=_time_of)
                found = records[start : bisect_right(records, last, key=_time_of)]
            for index, (time, value, _) in enumerate(found, start) if mark else ():
                records[index] = time, value, True
        if key not in self.stored:
            return found
        older = []
        for id, row in self._scan(key, _packed(first), _packed(last + 1)):
            [(time, value, is_matched)] = self._codec.decode(row)
            older.append((time, value, is_matched))
            if mark and not is_matched:
                self._entries.put(id, self._codec.encode([(time, value, True)]))
        return sorted([*older, *found], key=_time_of)

    def store(self, key: Any) -> None:
        """Raises `Misfit`."""
        if not (records := self.in_row.pop(key, None)):
            return
        singles = [[record] for record in records]
        rows = self._codec.encode_all(singles) or list(map(self._codec.encode, singles))
        count, first = self.stored.get(key, (0, 0))
        self.stored[key] = count + len(rows), first + len(rows)
        prefix = entry_prefix(key, self._kind)
        for number, (record, row) in enumerate(zip(records, rows, strict=True), first):
            self._entries.put(prefix + _packed(record[0]) + number.to_bytes(8), row)

    def save(self, key: Any) -> tuple[bytes, int, int]:
        """The key's share of its row. Raises `Misfit`."""
        records = self.in_row.get(key)
        return self._codec.encode(records) if records else b"", *self.stored.get(key, (0, 0))

    def restore(self, key: Any, records: bytes, count: int, number: int) -> None:
        if records:
            self.in_row[key] = self._codec.decode(records)
        if count:
            self.stored[key] = count, number

    def remove(self, key: Any) -> None:
        self.in_row.pop(key, None)
        self.stored.pop(key, None)

    def _take_stored(self, key: Any, rows: list[tuple[bytes, bytes]]) -> list[Waiting]:
        count, number = self.stored.pop(key)
        if count > len(rows):
            self.stored[key] = count - len(rows), number
        for id, _ in rows:
            self._entries.put(id, b"")
        return [record for [record] in self._codec.decode_all([row for _, row in rows])]

    def _scan(
        self, key: Any, start: bytes = b"", stop: bytes = AFTER_ALL
    ) -> Iterator[tuple[bytes, bytes]]:
        prefix = entry_prefix(key, self._kind)
        return self._entries.scan(prefix + start, prefix + stop)


def _packed(time: int) -> bytes:
    return (time + 2**62).to_bytes(8)


def _time_in(id: bytes) -> int:
    return int.from_bytes(id[-16:-8]) - 2**62
