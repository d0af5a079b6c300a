"""The one way in which an operator reaches its keyed state and timers."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Final

from streamlet._state.checkpoint_files import KeyGroup
from streamlet._state.keys import KEY_GROUPS
from streamlet._state.timer_queue import TimerQueue

ABSENT: Final[Any] = object()
"""What `get` returns where nothing is stored, since `None` may be a value."""


class State:
    """One step's values and timers, for the keys that this worker owns.

    Call `load` once for a batch, and then use its keys. A key that `due_timers` yields is loaded
    too. Any loaded key counts as changed, so a value may be changed in place.

    A key holds one value, or any number under subkeys that can be ordered. A `namespace` is a table
    of its own, kept together: a window's end, for one.
    """

    def __init__(self, ttl_micros: int | None = None) -> None:
        self.groups = [KeyGroup() for _ in range(KEY_GROUPS)]
        self.changed: set[int] = set()
        """The groups that the next checkpoint writes. Like `groups`, it is not for operators."""
        self._ttl = ttl_micros or 0
        self._group_of: dict[Any, int] = {}
        self._timers = TimerQueue()
        self._expiries = TimerQueue()

    def restore(self, number: int, group: KeyGroup, watermark: int | None) -> None:
        self.groups[number] = group
        for key, times in group.timers.items():
            for time in times:
                self._timers.add(time, key, number)
        if not self._ttl:
            group.last_seen.clear()
        elif watermark is not None:  # Keys that were stored before there was a ttl count from now.
            group.last_seen = dict.fromkeys(group.values.get(None, ()), watermark) | group.last_seen
        for key, time in group.last_seen.items():
            self._expiries.add(time + self._ttl, key, number)

    def load(self, keys: Sequence[Any], groups: Sequence[int]) -> None:
        self._group_of = dict(zip(keys, groups, strict=True))
        self.changed.update(groups)

    def get(self, key: Any, namespace: Hashable = None, subkey: Any = None) -> Any:
        table = self.groups[self._group_of[key]].values.get(namespace)
        value = table.get(key, ABSENT) if table else ABSENT
        return value if subkey is None or value is ABSENT else value.get(subkey, ABSENT)

    def put(self, key: Any, value: Any, namespace: Hashable = None, subkey: Any = None) -> None:
        table = self.groups[self._group_of[key]].values.setdefault(namespace, {})
        if subkey is None:
            table[key] = value
        else:
            table.setdefault(key, {})[subkey] = value

    def delete(self, key: Any, namespace: Hashable = None, subkey: Any = None) -> None:
        """Without a `subkey`, everything that the key holds in the namespace."""
        tables = self.groups[self._group_of[key]].values
        table = tables.get(namespace, {})
        if subkey is not None and key in table:
            table[key].pop(subkey, None)
        if subkey is None or not table.get(key):
            table.pop(key, None)
        if not table:
            tables.pop(namespace, None)

    def scan(self, key: Any, namespace: Hashable = None) -> list[tuple[Any, Any]]:
        """The key's subkeys with their values, in order."""
        entries = self.get(key, namespace)
        return [] if entries is ABSENT else sorted(entries.items())

    def timers(self, key: Any) -> list[int]:
        return list(self.groups[self._group_of[key]].timers.get(key, ()))

    def set_timer(self, key: Any, time: int) -> None:
        times = self.groups[self._group_of[key]].timers.setdefault(key, [])
        if time not in times:
            times.append(time)
            self._timers.add(time, key, self._group_of[key])

    def cancel_timer(self, key: Any, time: int) -> bool:
        timers = self.groups[self._group_of[key]].timers
        if time not in timers.get(key, ()):
            return False
        timers[key].remove(time)
        if not timers[key]:
            del timers[key]
        self._timers.remove(time, key)
        return True

    def due_timers(self, before: int, *, with_new: bool = True) -> Iterator[tuple[Any, int]]:
        """Take out each key and time, earliest first. `with_new` includes those set meanwhile."""
        queue = self._timers
        if not with_new:
            self._timers = TimerQueue()
        for time, key, group in queue.pop_before(before):
            self._group_of = {key: group}
            if self.cancel_timer(key, time):  # An earlier timer may have cancelled it.
                self.changed.add(group)
                yield key, time

    def last_seen(self, key: Any) -> int | None:
        return self.groups[self._group_of[key]].last_seen.get(key)

    def touch(self, key: Any, time: int) -> None:
        """Make the key's ttl count from `time`, unless it counts from later already."""
        last_seen = self.groups[self._group_of[key]].last_seen
        if key not in last_seen:
            self._expiries.add(time + self._ttl, key, self._group_of[key])
        last_seen[key] = max(time, last_seen.get(key, time))

    def expire(self, before: int) -> None:
        """Delete the values whose ttl has run out."""
        # `touch` leaves a key at its old place in the queue, to be cheap. It is moved on here.
        for _, key, number in self._expiries.pop_before(before):
            group = self.groups[number]
            if (expires_at := group.last_seen[key] + self._ttl) >= before:
                self._expiries.add(expires_at, key, number)
            else:
                del group.last_seen[key]
                group.values.get(None, {}).pop(key, None)
                self.changed.add(number)
