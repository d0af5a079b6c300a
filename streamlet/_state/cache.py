"""The keys of one step that are in memory, and their way to and from rows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Final

from streamlet._api.errors import JobFailed, UnfitState, printable, report
from streamlet._state.entries import Entries
from streamlet._state.keys import KEY_GROUPS
from streamlet._state.layout import Layout
from streamlet._state.memory import StateMemory, estimate_bytes
from streamlet._state.rows import (
    WITH_TIMES,
    Rows,
    ids_of,
    is_entry,
    key_of,
    merged,
    pack_row,
    unpack_row,
)
from streamlet._state.timer_queue import TimerQueue
from streamlet._state.values import Misfit
from streamlet._store.status import StateStatus

ABSENT: Final[Any] = object()
"""In the place of a value that is not there, since `None` may be one."""
SAMPLED_KEYS = 64
SLICE_BYTES = 2**20
"""Keys are encoded about this much at a time."""
SORTED_KEYS = 20_000
_KEY_BYTES, _CHANGE_BYTES, _TIME_BYTES, _TIMER_BYTES = 80, 60, 260, 90
"""What a place in our own dicts and queues takes."""


class Cache:
    """`State` changes these tables. Here they are filled, spilled and saved, a whole key at a time.

    Keys leave in the order in which they came, which costs a record nothing to keep track of.
    """

    def __init__(self, layout: Layout, memory: StateMemory) -> None:
        self.values: dict[Any, Any] = {}
        """Every key in memory. One that has only timers is `ABSENT` here."""
        self.timers: dict[Any, set[int]] = {}
        self.last_seen: dict[Any, tuple[int, int]] = {}
        """When a key's ttl began, and the key's place in `expiries`, which may be earlier."""
        self.changed: dict[Any, bool] = {}
        """Keys that the next checkpoint writes. False for one that nothing has saved yet."""
        self.timer_queue = TimerQueue()
        self.expiries = TimerQueue()
        self.in_use = False
        """Its operator is in the middle of something, so no key may leave."""
        self.fetches_to_expire = True
        """False in a drain, which expires nothing more, and so would fetch such keys for ever."""
        self.disk = memory.new_disk()
        self.entries = Entries(self.disk, memory.budget_bytes) if layout.is_map else None
        self._layout = layout
        self._memory = memory
        self._key_bytes = 0
        self._uses_until_measured = 0
        memory.holders.append(self)

    def load(self, keys: Sequence[Any]) -> None:
        self.in_use = True
        self._uses_until_measured -= len(keys)
        if self.disk.keys:
            missing = {key: None for key in keys if key not in self.values}
            self.add(self.disk.take_keys(ids_of(missing)))

    def release(self) -> None:
        self.in_use = False
        if self.values and (self._uses_until_measured <= 0 or not self._key_bytes):
            sample = list(islice(self.values, 0, None, len(self.values) // SAMPLED_KEYS + 1))
            self._key_bytes = _KEY_BYTES + sum(map(self._bytes_of, sample)) // len(sample)
            self._uses_until_measured = max(32 * len(sample), len(self.values) // 8)
        self._memory.relieve()

    def add(self, rows: Rows, *, changed: bool = False, watermark: int | None = None) -> None:
        """Bring rows into memory. A key that was saved with no ttl counts its from `watermark`."""
        if self.entries:
            for id, row in zip(*rows.where(list(map(is_entry, rows.ids))), strict=True):
                self.entries.put(id, row, changed=changed)
            rows = rows.where([not is_entry(id) for id in rows.ids])
        keys, data, ttl = list(map(key_of, rows.ids)), list(rows.data), self._layout.ttl_micros
        self._uses_until_measured -= len(keys)
        for index, row in enumerate(data):
            if ttl or row[0] == WITH_TIMES:
                data[index], timers, last_seen = unpack_row(row)
                self._add_times(keys[index], timers, watermark if last_seen is None else last_seen)
                if ttl and last_seen is None and watermark is not None:
                    self.changed[keys[index]] = True
        try:
            values = iter(self._layout.rows.decode_all(list(filter(None, data))))
        except Misfit as error:
            name = self._layout.step.name
            problem = printable(f'the state of "{name}" does not fit its type: {error}')
            fix = f"undo the change, pass migrate=, or to go on without it pass --drop-state {name}"
            raise JobFailed(report(problem, fix)) from None
        loaded = values if all(data) else (next(values) if value else ABSENT for value in data)
        self.values.update(zip(keys, loaded, strict=True))
        if changed:
            self.changed.update(dict.fromkeys(keys, True))

    def remove(self, key: Any) -> None:
        """Take a key out of memory. Its place in `changed` stays."""
        self.values.pop(key, None)
        for time in self.timers.pop(key, ()):
            self.timer_queue.remove(time, key)
        if seen := self.last_seen.pop(key, None):
            self.expiries.remove(seen[1], key)

    def row_of(self, key: Any) -> bytes:
        """Raises `Misfit`."""
        value = self.values.get(key, ABSENT)
        try:
            return self._with_times(
                key, b"" if value is ABSENT else self._layout.rows.encode(value)
            )
        except Misfit as error:
            raise Misfit(
                printable(f"the state of the key {key!r} would not load again: {error}")
            ) from None

    def memory_bytes(self) -> int:
        times = len(self.timer_queue) + len(self.expiries)
        held = len(self.values) * self._key_bytes + len(self.changed) * _CHANGE_BYTES
        return held + times * _TIME_BYTES + (self.entries.memory_bytes if self.entries else 0)

    def status(self) -> StateStatus:
        disk = self.disk
        return StateStatus(
            len(self.values) + disk.keys, self.memory_bytes(), disk.size_bytes(), disk.misses
        )

    def spill(self, size_bytes: int) -> None:
        target_bytes = self.memory_bytes() - size_bytes
        if self.entries and self.entries.memory_bytes >= size_bytes / 2:
            self.entries.spill()
        if len(self.changed) > len(self.values):
            deleted = [key for key in self.changed if key not in self.values]
            self.disk.put_changes((id, b"") for id in ids_of(deleted))
            for key in deleted:
                del self.changed[key]
        total_bytes = self.memory_bytes()
        count = -(-len(self.values) * (total_bytes - target_bytes) // max(1, total_bytes))
        for keys in self._slices(list(islice(self.values, max(0, count))), slices_at_once=16):
            ids, rows = ids_of(keys), self._rows_of(keys)
            unsaved = [self.changed.pop(key, None) is not None for key in keys]
            self.disk.put_changes(zip(*Rows(ids, rows).where(unsaved), strict=True))
            self.disk.put_keys(list(zip(ids, rows, map(self._due, keys), strict=True)))
            for key in keys:
                self.remove(key)

    def has_all_changed(self) -> bool:
        if self.disk.keys or (self.entries and self.values) or len(self.changed) < len(self.values):
            return False
        return self.changed.keys() >= self.values.keys()

    def take_changes(self) -> Iterator[Rows]:
        """Every row that has changed since the last call, in order. Deleted ones are empty."""
        spilled = self.disk.take_changes(self.slice_keys())
        return merged(
            [
                spilled,
                self._changed_keys(),
                *([self.entries.take_changes()] if self.entries else []),
            ]
        )

    def _changed_keys(self) -> Iterator[Rows]:
        keys, self.changed = list(self.changed), {}
        # The ids of all keys would take much room, so they are sorted a few groups at a time.
        ranges: list[list[Any]] = [[] for _ in range(min(KEY_GROUPS, len(keys) // SORTED_KEYS + 1))]
        for some in self._slices(keys) if ranges[1:] else ():
            for key, id in zip(some, ids_of(some), strict=True):
                ranges[id[0] * len(ranges) // KEY_GROUPS].append(key)
        for some in ranges if ranges[1:] else [keys]:
            by_id = dict(zip(ids_of(some), some, strict=True))
            for ids in self._slices(sorted(by_id)):
                yield Rows(ids, self._rows_of(list(map(by_id.__getitem__, ids))))

    def slice_keys(self) -> int:
        return max(1, SLICE_BYTES // (self._key_bytes or SLICE_BYTES // 100))

    def _slices(self, items: list[Any], slices_at_once: int = 1) -> Iterator[list[Any]]:
        most = self.slice_keys() * slices_at_once
        return (items[start : start + most] for start in range(0, len(items), most))

    def _rows_of(self, keys: list[Any]) -> list[bytes]:
        values = [self.values.get(key, ABSENT) for key in keys]
        data = self._layout.rows.encode_all([value for value in values if value is not ABSENT])
        if data is None:
            return [self._checked_row_of(key) for key in keys]
        if len(data) < len(keys):
            present = iter(data)
            data = [b"" if value is ABSENT else next(present) for value in values]
        return list(map(self._with_times, keys, data)) if self.timers or self.last_seen else data

    def _checked_row_of(self, key: Any) -> bytes:
        try:
            return self.row_of(key)
        except Misfit as error:
            fix = "make the value fit the type given as state=, or widen that type"
            unfit = UnfitState(report(f'in "{self._layout.step.name}", {error}', fix))
            unfit.step = self._layout.step.name
            raise unfit from None

    def _with_times(self, key: Any, value: bytes) -> bytes:
        seen = self.last_seen.get(key)
        return pack_row(value, self.timers.get(key, ()), seen[0] if seen else None)

    def _add_times(self, key: Any, timers: list[int], last_seen: int | None) -> None:
        if timers:
            self.timers[key] = set(timers)
        for time in timers:
            self.timer_queue.add(time, key)
        if (ttl := self._layout.ttl_micros) and last_seen is not None:
            self.last_seen[key] = last_seen, last_seen + ttl
            self.expiries.add(last_seen + ttl, key)

    def _due(self, key: Any) -> int | None:
        due = min(self.timers[key]) if key in self.timers else None
        if self.fetches_to_expire and (seen := self.last_seen.get(key)):
            expires_at = seen[0] + (self._layout.ttl_micros or 0)
            return expires_at if due is None else min(due, expires_at)
        return due

    def _bytes_of(self, key: Any) -> int:
        size_bytes = estimate_bytes(key) + estimate_bytes(self.values[key])
        if timers := self.timers.get(key):
            size_bytes += _KEY_BYTES + estimate_bytes(timers) + _TIMER_BYTES * len(timers)
        return size_bytes + (_TIME_BYTES if key in self.last_seen else 0)
