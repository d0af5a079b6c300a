"""How records become bytes, and back."""

import gzip
import io
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol, overload

import msgspec
from typing_extensions import TypeForm, TypeVar

from streamlet._api.errors import InvalidJob
from streamlet._api.json_errors import cause_of
from streamlet._api.nesting import MAX_NESTING
from streamlet._api.third_party import from_builtins, mentions_model, model_decoder, to_builtins

T = TypeVar("T", default=Any)


class Format(Protocol[T]):
    """An exception blames the record.

    That is unless it is a `TransientError` or a `ConnectorError`, or comes from the machine.
    """

    def decode(self, payload: bytes, /) -> T: ...

    def encode(self, value: T, /) -> bytes: ...


class Json(Generic[T]):
    """JSON, checked against `type` when it is read. Without a type, plain dicts and lists.

    With `strict=False` a value is converted where nothing is lost, as `1001.0` is to an `int`.
    """

    decode: Callable[[bytes], T]
    encode: Callable[[T], bytes]

    @overload
    def __init__(self: "Json[Any]", *, strict: bool = True) -> None: ...

    @overload
    def __init__(self, type: TypeForm[T], *, strict: bool = True) -> None: ...

    def __init__(self, type: Any = Any, *, strict: bool = True) -> None:
        self.type = type
        self.decode = partial(_decode_json, _json_decoder(type, strict))
        # msgspec's own method, so that no Python frame stands between a sink and its C code.
        self.encode = msgspec.json.Encoder(enc_hook=to_builtins).encode


def _json_decoder(kind: Any, strict: bool) -> Callable[[bytes], Any]:
    try:
        if mentions_model(kind):
            return model_decoder(kind, strict)
        hook = partial(from_builtins, strict=strict)
        decoder = msgspec.json.Decoder(kind, strict=strict, dec_hook=hook)
        unknown = isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.CustomType)
    except (TypeError, NameError, RuntimeError) as error:
        raise InvalidJob(f"Json cannot decode {kind!r}: {error}") from None
    if unknown:
        raise InvalidJob(
            f"Json cannot decode {kind!r}: use a msgspec.Struct, a dataclass, a TypedDict, "
            "a pydantic 2 model or a built-in type"
        )
    return decoder.decode


def _decode_json(decode: Callable[[bytes], T], payload: bytes) -> T:
    try:
        return decode(payload)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or not isinstance(payload, bytes):
            raise
        if payload.startswith(BOM_UTF8) and not payload.startswith(BOM_UTF8 * 2):
            return _decode_json(decode, payload.removeprefix(BOM_UTF8))
        if cause := cause_of(str(error), payload):
            raise msgspec.DecodeError(f"{error}: {cause}") from None
        raise


def quick_decoder(decode: Callable[[Any], T], payloads: Sequence[Any]) -> Callable[[Any], T] | None:
    """For JSON that cannot nest too deeply: the parser alone, with no Python frame around it.

    Where it raises, `decode` says whether the payload is bad, and why.
    """
    if not (isinstance(decode, partial) and decode.func is _decode_json):
        return None
    with suppress(TypeError, AttributeError):  # A tombstone, or a payload that is not bytes.
        if max(map(len, payloads)) <= 2 * MAX_NESTING or all(
            payload.count(b"{") + payload.count(b"[") <= MAX_NESTING for payload in payloads
        ):
            return decode.args[0]  # type: ignore[no-any-return]
    return None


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
