"""One key group's state, and its stored form: MessagePack, with keys apart from values."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw

from streamlet._state.keys import pack_keys, unpack_keys

_encode = msgspec.msgpack.Encoder().encode


@dataclass(slots=True)
class KeyGroup:
    values: dict[Any, Any] = field(default_factory=dict)
    """By key in a file. In a `State` they are by namespace, and then by key."""
    timers: dict[Any, list[int]] = field(default_factory=dict)
    last_seen: dict[Any, int] = field(default_factory=dict)
    """The newest event time of each key, where there is a `ttl`."""

    def __bool__(self) -> bool:
        return bool(self.values or self.timers or self.last_seen)


class GroupCodec:
    """Raises `ValueError` for a value that cannot be saved, or bytes that cannot be loaded."""

    def __init__(self, value_type: Any) -> None:
        values = list[value_type]
        layout = tuple[Raw, values, Raw, list[list[int]], Raw, list[int]]
        self._decode = msgspec.msgpack.Decoder(layout).decode

    def encode(self, group: KeyGroup) -> bytes:
        columns: list[object] = []
        try:
            for table in (group.values, group.timers, group.last_seen):
                columns += Raw(pack_keys(table)), list(table.values())
            data = _encode(columns)
            # What is saved must load: msgspec would encode 2.5 as an int's state, for one.
            self._decode(data)
        except (msgspec.MsgspecError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(_without_column(error)) from None
        return data

    def decode(self, data: bytes | memoryview) -> KeyGroup:
        try:
            columns = self._decode(data)
            pairs = zip(columns[::2], columns[1::2], strict=True)
            return KeyGroup(*(_table(keys, values) for keys, values in pairs))
        except (msgspec.MsgspecError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(_without_column(error)) from None


def _table(keys: Any, values: Any) -> dict[Any, Any]:
    return dict(zip(unpack_keys(keys), values, strict=True))


def _without_column(error: Exception) -> str:
    """Turn msgspec's "at `$[1][7].count`", a place in our layout, into "at `state.count`"."""
    message, found, path = str(error).partition("`$[1][")
    return f"{message}`state{path.partition(']')[2]}" if found else message
