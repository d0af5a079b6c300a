"""One key's `MapState`, for the length of one call."""

import heapq
from collections.abc import ItemsView, Iterator, ValuesView
from itertools import groupby
from typing import Any

from streamlet._api.errors import InvalidJob, printable
from streamlet._api.map_state import MapState
from streamlet._state.cache import ABSENT
from streamlet._state.entries import Entries
from streamlet._state.layout import Layout
from streamlet._state.rows import entry_prefix, key_of
from streamlet._state.subkeys import AFTER_ALL, unpack_subkey
from streamlet._state.values import Misfit


class OpenMap(MapState[Any, Any]):
    """It only notes what the call does. `changes` encodes that, for `State.save_map` to apply."""

    def __init__(self, key: Any, size: int, entries: Entries, layout: Layout) -> None:
        self.is_cleared = False
        self.is_open = True
        self._size = size
        self._prefix = entry_prefix(key)
        self._entries = entries
        self._layout = layout
        self._held: dict[bytes, Any] = {}
        """What the call has set or deleted, and what it has read and so may change in place."""
        self._added: set[bytes] = set()
        """Those of them that are set, and are not stored yet."""
        self._lowest = self._prefix
        """No entry is below this. It spares a queue that is emptied a scan of all that has gone."""

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: object) -> bool:
        return self._has(self._id_of(key))

    def __getitem__(self, key: Any) -> Any:
        id = self._id_of(key)
        if (value := self._value(id, b"" if id in self._held else self._stored(id))) is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        id = self._id_of(key)
        if not self._has(id):
            self._size, self._lowest = self._size + 1, min(self._lowest, id)
            self._added.add(id)
        self._held[id] = value

    def __delitem__(self, key: Any) -> None:
        if not self._has(id := self._id_of(key)):
            raise KeyError(key)
        self._size -= 1
        self._held[id] = ABSENT
        self._added.discard(id)

    def __iter__(self) -> Iterator[Any]:
        return (self._key_of(id) for id, _ in self._scan(None, None))

    def __repr__(self) -> str:
        return f"<MapState of {self._size} entries>"

    def range(self, start: Any = None, stop: Any = None) -> Iterator[tuple[Any, Any]]:
        return ((self._key_of(id), self._value(id, row)) for id, row in self._scan(start, stop))

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def clear(self) -> None:
        self._check_open()
        self._held.clear()
        self._added.clear()
        self._size, self.is_cleared = 0, True

    def changes(self) -> dict[bytes, bytes]:
        """The rows that differ. Raises `Misfit`, and nothing has been applied by then."""
        rows = {id: self._row_of(id, value) for id, value in self._held.items()}
        return {id: row for id, row in rows.items() if row != self._stored(id)}

    def _row_of(self, id: bytes, value: Any) -> bytes:
        try:
            return b"" if value is ABSENT else self._layout.values.encode(value)
        except Misfit as error:
            entry = f"the entry {self._key_of(id)!r} of the key {key_of(id)!r}"
            raise Misfit(printable(f"{entry} does not fit its MapState: {error}")) from None

    def _check_open(self) -> None:
        if not self.is_open:
            raise InvalidJob("a MapState lasts for one call: emit or keep dict(ctx.state) instead")

    def _id_of(self, key: Any) -> bytes:
        self._check_open()
        return self._prefix + self._layout.pack_subkey(key)

    def _key_of(self, id: bytes) -> Any:
        return unpack_subkey(id, len(self._prefix))[0]

    def _stored(self, id: bytes) -> bytes:
        return b"" if self.is_cleared else self._entries.get(id)

    def _has(self, id: bytes) -> bool:
        return self._held[id] is not ABSENT if id in self._held else bool(self._stored(id))

    def _value(self, id: bytes, row: bytes) -> Any:
        if id in self._held or not row:
            return self._held.get(id, ABSENT)
        value = self._layout.values.decode(row)
        if self._layout.is_mutable:
            self._held[id] = value
        return value

    def _scan(self, start: Any, stop: Any) -> Iterator[tuple[bytes, bytes]]:
        self._check_open()
        low, is_first = self._lowest if start is None else self._id_of(start), start is None
        high = self._prefix + AFTER_ALL if stop is None else self._id_of(stop)
        held = sorted((id, b"") for id in self._added if low <= id < high)
        stored = () if self.is_cleared else self._entries.scan(low, high)
        for id, rows in groupby(heapq.merge(stored, held), key=lambda row: row[0]):
            self._check_open()
            # The call may have deleted it, or cleared everything, since the scan began.
            if self._held[id] is not ABSENT if id in self._held else not self.is_cleared:
                if is_first:
                    self._lowest, is_first = id, False
                yield next(rows)


class _Items(ItemsView[Any, Any]):
    """In one scan, where the usual view would look each key up."""

    _mapping: OpenMap

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._mapping.range()


class _Values(ValuesView[Any]):
    _mapping: OpenMap

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._mapping.range())
