"""Values as MessagePack. Each is loaded again as it is saved, to see that it comes back equal."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec

from streamlet._api.errors import message_of
from streamlet._api.failures import is_out_of_memory
from streamlet._api.third_party import from_state, to_state
from streamlet._state.dict_classes import classes_of, with_classes
from streamlet._state.extensions import (
    EXTENDED,
    decode_untyped,
    from_extension_of_type,
    unwrap_classes,
    with_extensions,
    wrap_classes,
)
from streamlet._state.records import field_names


class Misfit(ValueError):
    """A value would not come back as it is, or stored bytes are not of the type."""


_encode = msgspec.msgpack.Encoder(enc_hook=to_state).encode


class ValueCodec:
    """Most values take msgspec's own encoding. The few that it would change take `extensions`."""

    def __init__(self, value_type: Any, *, equality_suffices: bool, has_dicts: bool) -> None:
        """Equality does not suffice for times, which are equal in any zone."""
        self._type = value_type
        self._decode = msgspec.msgpack.Decoder(
            value_type, dec_hook=from_state, ext_hook=from_extension_of_type
        ).decode
        self._equality_suffices = equality_suffices
        self._has_dicts = has_dicts

    def encode_all(self, values: list[Any]) -> list[bytes] | None:
        """The quick way. None says that some value needs `encode`."""
        with suppress(Exception):
            data = list(map(_encode, values))
            loaded = list(map(self._decode, data))
            if loaded == values and (self._equality_suffices or repr(loaded) == repr(values)):
                return list(map(_classed, values, data)) if self._has_dicts else data
        return None

    def encode(self, value: Any) -> bytes:
        if quick := self.encode_all([value]):
            return quick[0]
        problem = ""
        for encode in (_encode_extended, _encode):
            try:
                if not (difference := _difference(value, self.decode(data := encode(value)))):
                    return _classed(value, data)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                difference = message_of(error)
            problem = problem or difference
        raise Misfit(problem)

    def decode_all(self, data: Sequence[bytes]) -> list[Any]:
        try:
            return list(map(self._decode, data))
        except msgspec.MsgspecError:
            return list(map(self.decode, data))

    def decode(self, data: bytes) -> Any:
        try:
            with suppress(msgspec.ValidationError):  # A typed decoder refuses extensions.
                return self._decode(data)
            if classed := unwrap_classes(data):
                return with_classes(self.decode(classed[0]), classed[1])
            return msgspec.convert(
                decode_untyped(data),
                self._type,
                builtin_types=(bytes, bytearray),
                dec_hook=from_state,
            )
        except (
            msgspec.MsgspecError,
            AttributeError,
            LookupError,
            ValueError,
            TypeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise Misfit(message_of(error).replace("`$", "`state")) from None


def _classed(value: Any, data: bytes) -> bytes:
    return wrap_classes(data, classes) if (classes := classes_of(value)) else data


def _encode_extended(value: Any) -> bytes:
    return with_extensions(msgspec.to_builtins(value, builtin_types=EXTENDED, enc_hook=to_state))


def _difference(saved: Any, loaded: Any) -> str | None:
    """What would be lost. A stand-in that loses nothing passes, such as a tuple for a list."""
    names = field_names(saved)
    pairs: Any
    if names is not None and type(saved) is type(loaded):
        pairs = ((getattr(saved, name, None), getattr(loaded, name, None)) for name in names)
    elif isinstance(saved, dict) and isinstance(loaded, dict) and len(saved) == len(loaded):
        by_name = saved.keys() == loaded.keys()  # A TypedDict may come back in another order.
        values = (loaded[key] for key in saved) if by_name else loaded.values()
        pairs = [
            *zip(saved.values(), values, strict=True),
            *zip(saved, saved if by_name else loaded, strict=True),
        ]
    elif isinstance(saved, list | tuple) and isinstance(loaded, list | tuple):
        pairs = zip(saved, loaded, strict=True)
    elif names is None and _is_same(saved, loaded):
        return None
    else:
        article = "another" if type(saved) is type(loaded) else "a"
        return f"a {type(saved).__name__} would come back as {article} {type(loaded).__name__}"
    return next(filter(None, (_difference(*pair) for pair in pairs)), None)


def _is_same(saved: Any, loaded: Any) -> bool:
    if isinstance(saved, datetime | time):
        return type(loaded) in (datetime, time) and saved.isoformat() == loaded.isoformat()
    if isinstance(saved, float | Decimal) and saved != saved:
        return bool(loaded != loaded)
    if isinstance(saved, dict) and field_names(loaded) is not None:  # Its fields, as a dict.
        given, kept = decode_untyped(_encode(saved)), decode_untyped(_encode(loaded))
        return all(name in kept and kept[name] == given[name] for name in given)
    if isinstance(saved, list | tuple) and isinstance(loaded, set | frozenset):
        return len(saved) == len(loaded) and set(saved) == loaded
    if isinstance(loaded, Decimal) and isinstance(saved, float):
        return loaded == Decimal(str(saved))
    # The plain form of an enum, a time, a UUID or the like stands in for it.
    is_parsed = isinstance(saved, str) and isinstance(loaded, EXTENDED)
    return (
        bool(saved == loaded) or is_parsed or (isinstance(loaded, Enum) and saved == loaded.value)
    )


def decode_plain(data: bytes) -> Any:
    """For `migrate`: one form for a value, whether or not it was stored with extensions."""
    return _plain(decode_untyped(data))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key if isinstance(key, tuple) else _plain(key): _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    is_aware = isinstance(value, datetime) and value.tzinfo is not None
    return decode_untyped(_encode(value)) if isinstance(value, EXTENDED) and not is_aware else value
