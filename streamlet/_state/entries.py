"""The entries of one step's maps and long buffers. They are kept as rows, in memory too."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sortedcontainers import SortedDict

from streamlet._state.disk import Disk
from streamlet._state.rows import Rows

PAGE_ROWS = 256
_OVERHEAD_BYTES = 200


class Entries:
    """A row in memory is newer than the same one on the disk. A deleted one is in neither."""

    def __init__(self, disk: Disk, most_bytes: int) -> None:
        self.memory_bytes = 0
        self._rows: Any = SortedDict()
        self._changed: set[bytes] = set()
        self._deleted_bytes = 0
        self._disk = disk
        self._most_bytes = most_bytes
        self._has_spilled = False

    def is_used(self) -> bool:
        return self._has_spilled or bool(self._rows)

    def get(self, id: bytes) -> bytes:
        """Empty if there is none."""
        row: bytes = self._rows.get(id, b"")
        if not row and self._has_spilled:
            return next((row for _, row in self._disk.entries(id, id + b"\0", 1)), b"")
        return row

    def put(self, id: bytes, row: bytes, *, changed: bool = True) -> None:
        """An empty row deletes."""
        if old := self._rows.get(id):
            self.memory_bytes -= len(id) + len(old) + _OVERHEAD_BYTES
        self.memory_bytes += len(id) + len(row) + _OVERHEAD_BYTES
        if row:
            self._rows[id] = row
        else:
            self._deleted_bytes += len(id) + _OVERHEAD_BYTES
            self._rows.pop(id, None)
            if self._has_spilled:
                self._disk.delete_entry(id)
        if changed:
            self._changed.add(id)
        if self.memory_bytes > self._most_bytes:  # One call may clear more than fits in memory.
            self.spill()

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """A page at a time, so rows may be changed meanwhile."""
        most = 1  # Callers often want only the first.
        while True:
            page = dict(self._disk.entries(start, stop, most) if self._has_spilled else ())
            ids = islice(self._rows.irange(start, stop, inclusive=(True, False)), most)
            page.update((id, self._rows[id]) for id in ids)
            first = sorted(page.items())[:most]
            yield from first
            if len(first) < most:
                return
            start, most = first[-1][0] + b"\0", min(8 * most, PAGE_ROWS)

    def spill(self) -> None:
        self._disk.put_entries(self._rows.items())
        self._disk.put_changes((id, self._rows.get(id, b"")) for id in self._changed)
        self._rows.clear()
        self._changed.clear()
        self.memory_bytes, self._deleted_bytes, self._has_spilled = 0, 0, True

    def take_changes(self) -> Iterator[Rows]:
        ids, self._changed = sorted(self._changed), set()
        self.memory_bytes, self._deleted_bytes = self.memory_bytes - self._deleted_bytes, 0
        for start in range(0, len(ids), PAGE_ROWS):
            some = ids[start : start + PAGE_ROWS]
            yield Rows(some, [self._rows.get(id, b"") for id in some])
