"""The one way in which an operator reaches its keyed state and timers."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from streamlet._state.cache import ABSENT, Cache
from streamlet._state.layout import Layout
from streamlet._state.open_map import OpenMap
from streamlet._state.rows import Rows, entry_prefix, ids_of
from streamlet._state.subkeys import AFTER_ALL

DUE_KEYS = 1000
"""How many keys with timers are fetched from the disk at a time, if they are small."""


class State:
    """One step's values and timers, for the keys that this worker owns.

    Call `load` once for a batch, use its keys, and call `release`. A key that `due_timers` yields
    is loaded too. After changing a value in place, `put` it again or call `mark_changed`.

    A key holds one value, or one in each of several namespaces, such as the ends of its windows. Or
    it holds a map, whose entries are stored one by one, in the order of their subkeys.
    """

    def __init__(self, layout: Layout, cache: Cache) -> None:
        self._layout = layout
        self._ttl = layout.ttl_micros or 0
        self._cache = cache
        self._values = cache.values
        self._takes_timers = True

    def load(self, keys: Sequence[Any]) -> None:
        self._cache.load(keys)

    def release(self) -> None:
        """Until the next `load`, any key may move to the disk."""
        self._cache.release()

    def __contains__(self, key: Any) -> bool:
        """Whether the key has a value or a timer."""
        return key in self._values

    def get(self, key: Any, namespace: Hashable = None) -> Any:
        """`ABSENT` if there is none."""
        value = self._values.get(key, ABSENT)
        return value if namespace is None or value is ABSENT else value.get(namespace, ABSENT)

    def put(self, key: Any, value: Any, namespace: Hashable = None) -> None:
        if key not in self._cache.changed:
            self._cache.changed[key] = key in self._values
        if namespace is None:
            self._values[key] = value
        elif (held := self._values.get(key, ABSENT)) is ABSENT:
            self._values[key] = {namespace: value}
        else:
            held[namespace] = value

    def mark_changed(self, key: Any) -> None:
        if key in self._values:
            self._cache.changed.setdefault(key, True)

    def delete(self, key: Any, namespace: Hashable = None) -> None:
        """Without a `namespace`, all that the key holds but its timers."""
        if (held := self._values.get(key, ABSENT)) is ABSENT:
            return
        if namespace is not None:
            held.pop(namespace, None)
        if entries := self._cache.entries:
            prefix = entry_prefix(key)
            for id, _ in entries.scan(prefix, prefix + AFTER_ALL):
                entries.put(id, b"")
        self.put(key, ABSENT if namespace is None or not held else held)
        self._forget_if_empty(key)

    def open_map(self, key: Any) -> OpenMap:
        """Get, put, delete and scan by subkey. Nothing applies until `save_map`."""
        assert self._cache.entries
        size = self.get(key)
        return OpenMap(key, 0 if size is ABSENT else size, self._cache.entries, self._layout)

    def save_map(self, key: Any, map: OpenMap) -> None:
        assert self._cache.entries
        changes = map.changes()
        if map.is_cleared:
            self.delete(key)
        for id, row in changes.items():
            self._cache.entries.put(id, row)
        if not map:
            self.delete(key)
        elif len(map) != self.get(key):
            self.put(key, len(map))

    def timers(self, key: Any) -> list[int]:
        return list(self._cache.timers.get(key, ()))

    def set_timer(self, key: Any, time: int) -> None:
        if self._takes_timers and time not in self._cache.timers.get(key, ()):
            self.put(key, self.get(key))
            self._cache.timers.setdefault(key, set()).add(time)
            self._cache.timer_queue.add(time, key)

    def cancel_timer(self, key: Any, time: int) -> None:
        if self._take_timer(key, time):
            self._cache.timer_queue.remove(time, key)
            self._forget_if_empty(key)

    def due_timers(self, watermark: int, drain_to: int | None = None) -> Iterator[tuple[Any, int]]:
        """Take out each key and time that is due, earliest first. Values past their ttl go too.

        Timers that are set meanwhile fire as well. But a drain ignores them, or one that sets the
        next would never end.
        """
        cache, before = self._cache, drain_to or watermark
        self._takes_timers = cache.fetches_to_expire = drain_to is None
        while True:
            cache.in_use = True
            if cache.disk.earliest_due < before:
                cache.add(cache.disk.take_due(before, min(DUE_KEYS, cache.slice_keys())))
            # The keys still on the disk are due no earlier than this, so time order holds.
            until = min(before, cache.disk.earliest_due + 1)
            for time, key in cache.timer_queue.pop_before(until):
                if self._ttl:
                    self._expire(min(time, watermark))
                if self._take_timer(key, time):  # An earlier timer may have cancelled it.
                    yield key, time
                    self._forget_if_empty(key)
            if self._ttl:
                self._expire(min(until, watermark))
            cache.release()
            if cache.disk.earliest_due >= before and not cache.timer_queue.has_any_before(before):
                return

    def last_seen(self, key: Any) -> int | None:
        seen = self._cache.last_seen.get(key)
        return seen[0] if seen else None

    def touch(self, key: Any, time: int) -> None:
        """Make the key's ttl count from `time`, unless it counts from later already."""
        seen = self._cache.last_seen.get(key)
        if key in self._values and (not seen or time > seen[0]):
            self.mark_changed(key)
            if not seen:
                self._cache.expiries.add(time + self._ttl, key)
            self._cache.last_seen[key] = time, seen[1] if seen else time + self._ttl

    def save_key(self, key: Any) -> bytes:
        """For `reset_key`. Raises `Misfit` if the key's value would not come back."""
        return self._cache.row_of(key)

    def reset_key(self, key: Any, saved: bytes) -> None:
        self.put(key, ABSENT)
        self._cache.remove(key)
        self._cache.add(Rows(ids_of([key]), [saved]) if saved else Rows([], []))

    def _take_timer(self, key: Any, time: int) -> bool:
        times = self._cache.timers.get(key)
        if not times or time not in times:
            return False
        self.mark_changed(key)
        times.remove(time)
        if not times:
            del self._cache.timers[key]
        return True

    def _forget_if_empty(self, key: Any) -> None:
        cache = self._cache
        if self._values.get(key) is ABSENT and key not in cache.timers:
            cache.remove(key)
            if not cache.changed.get(key, True):  # No checkpoint has it, so none needs a deletion.
                del cache.changed[key]

    def _expire(self, before: int) -> None:
        cache = self._cache
        # `touch` leaves a key at its old place in the queue, to be cheap. It is moved on here.
        for _, key in cache.expiries.pop_before(before):
            seen_at = cache.last_seen[key][0]
            if seen_at + self._ttl >= before:
                cache.last_seen[key] = seen_at, seen_at + self._ttl
                cache.expiries.add(seen_at + self._ttl, key)
            else:
                del cache.last_seen[key]
                self.mark_changed(key)
                self.delete(key)
