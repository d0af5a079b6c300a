"""The format that users build."""

from collections.abc import Mapping
from typing import Any, Generic, cast, overload

from typing_extensions import TypeForm, TypeVar

from streamlet import InvalidJob
from streamlet.connector import ConnectorError
from streamlet_kafka._avro.arguments import check_installed, checked_schema, checked_type
from streamlet_kafka._avro.confluent import HEADER_BYTES, ConfluentRegistry
from streamlet_kafka._avro.reading import Reader
from streamlet_kafka._avro.writing import Writer

T = TypeVar("T", default=Any)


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
        check_installed("Avro")
        if subject is not None and schema is None:
            raise InvalidJob("Avro's subject is for writing, which also needs schema=")
        parsed = None if schema is None else checked_schema("Avro", schema)
        self._reader = Reader(checked_type("Avro", type), parsed)
        self._writer = Writer(parsed) if parsed else None
        self._subject = subject
        self._registry = ConfluentRegistry("Avro", registry, config)

    def decode(self, payload: bytes, /) -> T:
        # Other bytes would become questions that the registry answers as if it were at fault.
        if len(payload) < HEADER_BYTES or payload[0] != 0 or payload[1] > 0x7F:
            raise ValueError("not the registry's framing: a zero byte, a schema's id, then Avro")
        schema_id, body = int.from_bytes(payload[1:HEADER_BYTES]), payload[HEADER_BYTES:]
        writer = self._registry.schema(schema_id)
        try:
            if writer.root.kind == "bytes":  # Confluent's serializers write it with no length.
                return cast(T, self._reader.convert(body))
            return cast(T, self._reader.read(body, writer))
        except Exception:
            self._registry.confirm(schema_id)
            raise

    def encode(self, value: T, /) -> bytes:
        if value is None:
            raise TypeError("Avro cannot write None: Kafka has a tombstone for that")
        if self._subject is None or (writer := self._writer) is None:
            raise ConnectorError(
                'to write, Avro needs schema= and subject=, such as "clicks-value"'
            )
        header = self._registry.for_writing(self._header)
        if writer.schema.root.kind == "bytes":
            datum = writer.datum(value)
            return header + (datum.encode() if isinstance(datum, str) else bytes(memoryview(datum)))
        return header + writer.write(value)

    def _header(self, client: Any) -> bytes:
        from confluent_kafka.schema_registry import Schema

        assert self._writer
        settings = self._registry.writer_settings
        register = settings["auto.register.schemas"]
        ask = client.register_schema_full_response if register else client.lookup_schema
        schema = Schema(self._writer.schema.text, "AVRO")
        found = ask(
            self._subject, schema, normalize_schemas=settings["normalize.schemas"]
        ).schema_id
        if type(found) is not int or not 0 <= found < 2**31:
            raise ValueError(f"its answer holds {found!r} for the schema's id")
        return found.to_bytes(HEADER_BYTES)
