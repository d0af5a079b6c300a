"""Keys: which are allowed, which group each falls in, and how they are stored.

All of this is part of the checkpoint format. A key that changed group would lose its state.
"""

from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, timezone
from typing import Any, TypeVar
from uuid import UUID
from zlib import crc32

import msgspec
from msgspec.msgpack import Ext

KEY_GROUPS = 256
T = TypeVar("T")

_TUPLE, _UUID, _DATE, _DATETIME, _LARGE_INT = range(5)
_ALWAYS_PLAIN = frozenset({str, bytes, type(None)})
_encode = msgspec.msgpack.Encoder().encode


def key_group(key: object) -> int:
    """The same in every process, unlike `hash`. Raises for what cannot be a key."""
    return crc32(_encode(key if type(key) in _ALWAYS_PLAIN else _packable(key))) % KEY_GROUPS


def key_groups(keys: Collection[Any]) -> list[int]:
    return [checksum % KEY_GROUPS for checksum in map(crc32, pack_each(keys))]


def check_key(key: T) -> T:
    """Raises for what cannot be a key, as `key_group` does, and costs less for the usual kinds."""
    kind = type(key)
    if isinstance(key, tuple) and kind is tuple:
        for part in key:
            check_key(part)
    elif kind is not int:
        _encode(_packable(key))
    return key


def owner_of(group: int, parallelism: int) -> int:
    """Each worker owns one range, so that their files, put end to end, are in order."""
    return group * parallelism // KEY_GROUPS


def groups_of(worker: int, parallelism: int) -> range:
    return range(
        -(-worker * KEY_GROUPS // parallelism), -(-(worker + 1) * KEY_GROUPS // parallelism)
    )


def holds_datetime(key: Any) -> bool:
    """Such keys are equal in any zone, and so can be spelled in many ways."""
    return type(key) is datetime or (type(key) is tuple and any(map(holds_datetime, key)))


def unambiguous(keys: list[Any]) -> list[Any]:
    """Python takes the two 01:30s of a night when clocks go back for one. Offsets part them."""
    return keys if {datetime, tuple}.isdisjoint(map(type, keys)) else list(map(_pinned, keys))


def _pinned(key: Any) -> Any:
    if type(key) is tuple and holds_datetime(key):
        return tuple(map(_pinned, key))
    if type(key) is datetime and (offset := key.utcoffset()) is not None:
        is_ambiguous = offset != key.replace(fold=1 - key.fold).utcoffset()
        return key.replace(tzinfo=timezone(offset), fold=0) if is_ambiguous else key
    return key


def pack_each(keys: Collection[Any]) -> Iterator[bytes]:
    plain = _ALWAYS_PLAIN.issuperset(map(type, keys))
    return map(_encode, keys if plain else map(_packable, keys))


def pack_keys(keys: Collection[Any]) -> bytes:
    plain = _ALWAYS_PLAIN.issuperset(map(type, keys))
    return _encode(list(keys if plain else map(_packable, keys)))


def unpack_keys(packed: bytes | memoryview | msgspec.Raw) -> list[Any]:
    return _decode(packed)


def _packable(key: Any) -> object:
    # Exact types only: True equals 1 and an enum may equal a str, but neither would come back.
    kind = type(key)
    if kind is int:
        return key if -(2**63) <= key < 2**64 else Ext(_LARGE_INT, b"%x" % key)
    if kind in _ALWAYS_PLAIN:
        return key
    if kind is tuple:
        return Ext(_TUPLE, pack_keys(key))
    if kind is UUID:
        return Ext(_UUID, key.bytes)
    if kind is date:
        return Ext(_DATE, key.isoformat().encode())
    if kind is datetime:
        if key.utcoffset() is None:
            raise TypeError("a naive datetime cannot be a key: give it a time zone")
        return Ext(_DATETIME, key.astimezone(UTC).isoformat().encode())
    raise TypeError(
        f"a {kind.__name__} cannot be a key: return None, a str, bytes, an int, a UUID, a date, "
        "or a tuple of these"
    )


def _from_extension(code: int, data: memoryview) -> object:
    if code == _TUPLE:
        return tuple(unpack_keys(data))
    if code == _UUID:
        return UUID(bytes=bytes(data))
    if code == _DATE:
        return date.fromisoformat(str(data, "ascii"))
    if code == _DATETIME:
        return datetime.fromisoformat(str(data, "ascii"))
    if code == _LARGE_INT:
        return int(bytes(data), 16)
    raise ValueError(f"unknown kind of key {code}")


_decode = msgspec.msgpack.Decoder(list[Any], ext_hook=_from_extension).decode
unpack_key = msgspec.msgpack.Decoder(ext_hook=_from_extension).decode
