"""Several JSON values in one payload, as log agents and Firehose send them."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any, Generic, overload

import msgspec
from typing_extensions import TypeForm, TypeVar

from streamlet._api.formats import Json

T = TypeVar("T", default=Any)

# It takes no notice of lines, so it must never be given more than one payload.
_split_values = msgspec.json.Decoder(msgspec.Raw).decode_lines


class JsonLines(Generic[T]):
    """A payload of JSON values, on lines or end to end, as a list. Each is read as by `Json`.

    One bad value makes the whole payload a bad record.
    """

    @overload
    def __init__(self: "JsonLines[Any]") -> None: ...

    @overload
    def __init__(self, type: TypeForm[T]) -> None: ...

    def __init__(self, type: Any = Any) -> None:
        self._json: Json[T] = Json(type)

    def decode(self, payload: bytes, /) -> list[T]:
        texts = _split_values(payload.removeprefix(BOM_UTF8))
        values: list[T] = []
        try:
            for text in texts:
                values.append(self._json.decode(bytes(text)))
        except (ValueError, msgspec.DecodeError) as error:
            place = f"value {len(values) + 1} of {len(texts)}"
            raise msgspec.ValidationError(f"{place}: {error}") from None
        return values

    def encode(self, values: Sequence[T], /) -> bytes:
        if not isinstance(values, list | tuple):
            raise TypeError(f"JsonLines() writes a list, not {type(values).__name__}: use Json()")
        return b"".join(self._json.encode(value) + b"\n" for value in values)
