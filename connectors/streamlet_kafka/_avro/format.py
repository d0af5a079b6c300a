"""The format that users build."""

import io
import json
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, cast, overload

import msgspec
from typing_extensions import TypeForm, TypeVar

from streamlet import InvalidJob
from streamlet.connector import ConnectorError
from streamlet_kafka._avro.reading import Reader
from streamlet_kafka._avro.registry import Registry
from streamlet_kafka._avro.schema import Schema
from streamlet_kafka._avro.writing import BranchChooser
from streamlet_kafka._client import in_sandbox

T = TypeVar("T", default=Any)

_HEADER_BYTES = 5
_WRITER_SETTINGS = ("auto.register.schemas", "normalize.schemas")


class Avro(Generic[T]):
    """Reads any schema that the registry knows, into `type` if there is one, or else plain dicts.

    Writing needs `schema` and `subject`. When reading, `schema` is the reader's schema.
    `registry` defaults to `SCHEMA_REGISTRY_URL`, and `config` goes to the registry's client.
    """

    @overload
    def __init__(
        self: "Avro[Any]",
        *,
        schema: str | Mapping[str, Any] | None = None,
        subject: str | None = None,
        registry: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        type: TypeForm[T],
        *,
        schema: str | Mapping[str, Any] | None = None,
        subject: str | None = None,
        registry: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None: ...

    def __init__(
        self,
        type: Any = Any,
        *,
        schema: str | Mapping[str, Any] | None = None,
        subject: str | None = None,
        registry: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        try:
            import_module("confluent_kafka.schema_registry.avro")  # Slow, and an extra.
        except ImportError as error:
            raise InvalidJob(
                f'Avro needs {error.name}, which comes with: pip install "streamlet[avro]"'
            ) from None
        if subject is not None and schema is None:
            raise InvalidJob("Avro's subject is for writing, which also needs schema=")
        self._schema = None if schema is None else _checked_schema(schema)
        self._reader = Reader(_checked_type(type), self._schema)
        self._chooser = self._schema and BranchChooser(self._schema)
        self._subject = subject
        settings = dict(config or {})
        self._writing = {name: settings.pop(name) for name in _WRITER_SETTINGS if name in settings}
        if not all(isinstance(value, bool) for value in self._writing.values()):
            raise InvalidJob(f"Avro's {' and '.join(_WRITER_SETTINGS)} must be True or False")
        self._registry = Registry(registry or settings.pop("url", None), settings)

    def decode(self, payload: bytes, /) -> T:
        # Other bytes would become questions that the registry answers as if it were at fault.
        if len(payload) < _HEADER_BYTES or payload[0] != 0 or payload[1] > 0x7F:
            raise ValueError("not the registry's framing: a zero byte, a schema's id, then Avro")
        schema_id = int.from_bytes(payload[1:_HEADER_BYTES])
        writer = self._registry.schema(schema_id)
        try:
            return cast(T, self._reader.read(payload[_HEADER_BYTES:], writer))
        except Exception:
            self._registry.confirm(schema_id)
            raise

    def encode(self, value: T, /) -> bytes:
        from fastavro import schemaless_writer

        if value is None:
            raise TypeError("Avro cannot write None: Kafka has a tombstone for that")
        header = self._header
        assert self._schema and self._chooser  # A subject is refused without a schema.
        datum = self._chooser.datum(value)
        if self._schema.root.kind == "bytes":  # Confluent's serializers write it with no length.
            return header + (datum.encode() if isinstance(datum, str) else bytes(memoryview(datum)))
        body = io.BytesIO()
        schemaless_writer(body, self._schema.parsed, datum)
        return header + body.getvalue()

    @cached_property
    def _header(self) -> bytes:
        if self._subject is None or self._schema is None:
            raise ConnectorError(
                'to write, Avro needs schema= and subject=, such as "clicks-value"'
            )
        settings = {} if in_sandbox() else self._writing
        schema_id = self._registry.schema_id(
            self._subject,
            self._schema.text,
            register=settings.get("auto.register.schemas", True),
            normalize=settings.get("normalize.schemas", False),
        )
        return schema_id.to_bytes(_HEADER_BYTES)


def _checked_type(kind: Any) -> Any:
    try:
        known = not isinstance(kind, str | dict) and not isinstance(
            msgspec.inspect.type_info(kind), msgspec.inspect.CustomType
        )
    except (TypeError, NameError):
        known = False
    if not known:
        raise InvalidJob(
            f"Avro cannot decode into {kind!r}: use a msgspec.Struct, a dataclass or a TypedDict, "
            "and pass a schema as schema="
        )
    return kind


def _checked_schema(schema: str | Mapping[str, Any]) -> Schema:
    from fastavro import parse_schema

    try:
        text = schema if isinstance(schema, str) else json.dumps(schema)
        parse_schema(json.loads(text))  # It has the clearer errors.
        return Schema(text)
    except Exception as error:  # fastavro lets KeyError and its like out, too.
        raise InvalidJob(
            f"Avro's schema is not valid ({error!r}): pass a dict, or the text of an .avsc file"
        ) from None
