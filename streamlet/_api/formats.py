"""How records become bytes, and back."""

import gzip
import io
from collections.abc import Callable
from typing import Any, Generic, Protocol, overload

import msgspec
from typing_extensions import TypeForm, TypeVar

from streamlet._api.errors import InvalidJob

T = TypeVar("T", default=Any)


class Format(Protocol[T]):
    """An exception blames the record.

    That is unless it is a `TransientError` or a `ConnectorError`, or comes from the machine.
    """

    def decode(self, payload: bytes, /) -> T: ...

    def encode(self, value: T, /) -> bytes: ...


class Json(Generic[T]):
    """JSON, checked against `type` when it is read. Without a type, plain dicts and lists."""

    decode: Callable[[bytes], T]
    encode: Callable[[T], bytes]

    @overload
    def __init__(self: "Json[Any]") -> None: ...

    @overload
    def __init__(self, type: TypeForm[T]) -> None: ...

    def __init__(self, type: Any = Any) -> None:
        try:
            decoder = msgspec.json.Decoder(type)
            unknown = isinstance(msgspec.inspect.type_info(type), msgspec.inspect.CustomType)
        except (TypeError, NameError) as error:
            raise InvalidJob(f"Json cannot decode {type!r}: {error}") from None
        if unknown:
            raise InvalidJob(
                f"Json cannot decode {type!r}: use a msgspec.Struct, a dataclass, a TypedDict "
                "or a built-in type"
            )
        self.type = type
        # msgspec's own methods, so that no Python frame stands between a step and its C code.
        self.decode = decoder.decode
        self.encode = msgspec.json.Encoder().encode


class Text:
    """UTF-8 text."""

    def decode(self, payload: bytes, /) -> str:
        return payload.decode()

    def encode(self, value: str, /) -> bytes:
        if not isinstance(value, str):
            raise TypeError(f"Text() writes str, not {type(value).__name__}: use Json()")
        return value.encode()


class Bytes:
    """The payload as it is."""

    def decode(self, payload: bytes, /) -> bytes:
        return payload

    def encode(self, value: bytes, /) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f"Bytes() writes bytes, not {type(value).__name__}: use Json()")
        return bytes(value)


class Gzip(Generic[T]):
    """Another format, gzipped. A payload that unpacks to over `max_bytes` is a bad record."""

    def __init__(self, format: Format[T], *, max_bytes: int = 16 * 2**20) -> None:
        check_format(format)
        if max_bytes < 1:
            raise InvalidJob(f"Gzip's max_bytes must be at least 1, not {max_bytes}")
        self.format = format
        self._max_bytes = max_bytes

    def decode(self, payload: bytes, /) -> T:
        with gzip.GzipFile(fileobj=io.BytesIO(payload)) as file:
            unpacked = file.read(self._max_bytes + 1)
        if len(unpacked) > self._max_bytes:
            raise ValueError(
                f"the payload unpacks to over {self._max_bytes} bytes: "
                "if that is expected, raise Gzip's max_bytes"
            )
        return self.format.decode(unpacked)

    def encode(self, value: T, /) -> bytes:
        return gzip.compress(self.format.encode(value), compresslevel=6, mtime=0)


def check_format(format: object) -> None:
    """Refuse a `format=` that is none, such as a record type or a format's bare class."""
    methods = [getattr(format, name, None) for name in ("decode", "encode")]
    if isinstance(format, type) or not all(map(callable, methods)):
        raise InvalidJob(
            f"{format!r} is not a format: pass Json(), Json(YourType), Text() or the like"
        )
