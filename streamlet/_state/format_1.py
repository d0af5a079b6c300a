"""Reads the state of format 1, which kept each key group whole, as three pairs of columns."""

from typing import Any

import msgspec
from msgspec import Raw

from streamlet._state.keys import unpack_keys
from streamlet._state.rows import KeyRow, Rows, ids_of, pack_row
from streamlet._state.timers import EVENT, timer_of

_decode = msgspec.msgpack.Decoder(
    tuple[Raw, list[Raw], Raw, list[list[int]], Raw, list[int]]
).decode


def rows_of_group(data: bytes | memoryview) -> Rows:
    columns: tuple[Any, ...] = _decode(data)
    values, timers, last_seen = (
        dict(zip(unpack_keys(keys), cells, strict=True))
        for keys, cells in zip(columns[::2], columns[1::2], strict=True)
    )
    keys = values | timers
    rows = (
        KeyRow(
            bytes(values.get(key, b"")),
            [timer_of(time, EVENT) for time in timers.get(key, ())],
            last_seen.get(key),
        )
        for key in keys
    )
    return Rows.sorted(dict(zip(ids_of(keys), map(pack_row, rows), strict=True)))
