"""A batch as bytes, for another process. Every value arrives as pickle would have brought it."""

import pickle
from collections.abc import Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

import msgspec

from streamlet._dataflow.elements import Batch, no_origin

_zone_of = attrgetter("tzinfo")


def pack(batch: Batch) -> bytes:
    """Structs of one class go as columns, which costs a third of pickling them one by one."""
    kind = _struct_class(batch.values)
    if kind is None:
        columns = [batch.values]
    else:
        columns = [_packed(list(map(attrgetter(f), batch.values))) for f in kind.__struct_fields__]
    content = (kind, columns, batch.times, batch.size_bytes, batch.keys, batch.is_folded)
    return pickle.dumps(content, pickle.HIGHEST_PROTOCOL)


def unpack(data: bytes) -> Batch:
    kind, columns, times, size_bytes, keys, is_folded = pickle.loads(data)
    columns = [msgspec.msgpack.decode(c) if isinstance(c, bytes) else c for c in columns]
    values = columns[0] if kind is None else list(map(kind, *columns))
    return Batch(values, times, no_origin, size_bytes, keys, is_folded=is_folded)


def _struct_class(values: Sequence[Any]) -> type[msgspec.Struct] | None:
    """The class of all the values, if pickle would rebuild them by calling it with their fields."""
    kind = type(values[0])
    if not issubclass(kind, msgspec.Struct) or set(map(type, values)) != {kind}:
        return None
    usual = (kind, msgspec.structs.astuple(values[0]))
    return kind if usual[1] and values[0].__reduce_ex__(pickle.HIGHEST_PROTOCOL) == usual else None


def _packed(column: list[Any]) -> Any:
    """MessagePack is far quicker with times, and brings those in UTC back as they were."""
    if type(column[0]) is datetime and set(map(type, column)) == {datetime}:
        in_utc = set(map(id, map(_zone_of, column))) == {id(UTC)}
        return msgspec.msgpack.encode(column) if in_utc else column
    return column
