"""How a sink's records become Kafka messages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamlet import Format, Json
from streamlet.connector import Receipt, blame_format, blame_function
from streamlet_kafka._topic_names import is_topic_name

HeadersLike = Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes | None]]
Header = tuple[str, bytes | None]

MAX_BATCH_BYTES = 4 * 2**20

_BATCH_HEADER_BYTES = 61
_JSON: Json[Any] = Json()


class Messages(msgspec.Struct, array_like=True):
    """In columns, as an object for each message would busy the collector. Checkpoints store it."""

    topics: list[str]
    values: list[bytes | None]
    keys: list[bytes | None]
    headers: list[list[Header] | None]

    def size_alone(self, position: int) -> int:
        """The bytes that a broker counts for one message, uncompressed, in a batch of its own."""
        headers = self.headers[position] or ()
        fields = [self.keys[position], self.values[position]]
        for name, value in headers:
            fields += name.encode(), value
        lengths = [len(content or b"") for content in fields]
        # Attributes, time and offset take a byte each in a batch's first record.
        body = 3 + _varint_bytes(len(headers)) + sum(n + _varint_bytes(n) for n in lengths)
        return _BATCH_HEADER_BYTES + _varint_bytes(body) + body


@dataclass(slots=True, eq=False)
class MessageBatch:
    """Messages on their way, and where to report on them. A replayed log has no receipt."""

    messages: Messages
    receipt: Receipt | None = None
    indexes: Sequence[int] = ()
    """The index of each message's record. Records that did not encode leave gaps."""
    failed: set[int] = field(default_factory=set)
    """The positions of the messages that were reported as failed."""
    size_bytes: int = 0
    """Of the values, keys and headers. A replayed log is not counted."""
    settled: int = 0
    """How many messages were reported as delivered or failed."""
    first_failed_at: dict[int, float] = field(default_factory=dict)
    """By position, for the messages that were sent again to see whether an error lasts."""


@dataclass(frozen=True, slots=True)
class Encoder:
    """A sink's functions and format. Writers call `encode` on the worker's thread."""

    topic: str | Callable[[Any], str]
    format: Format[Any]
    key: Callable[[Any], object] | None
    value: Callable[[Any], object] | None
    headers: Callable[[Any], HeadersLike | None] | None

    def encode(self, records: Sequence[Any], receipt: Receipt) -> Iterator[MessageBatch]:
        """Encode records as batches are asked for, and report each that cannot be encoded."""
        start = 0
        while start < len(records):
            batch, start = self._encode_from(start, records, receipt)
            yield batch

    def _encode_from(
        self, start: int, records: Sequence[Any], receipt: Receipt
    ) -> tuple[MessageBatch, int]:
        """A batch that stops growing at `MAX_BATCH_BYTES`, and the index of the next record."""
        topic_of = None if isinstance(self.topic, str) else self.topic
        key_of, value_of, headers_of = self.key, self.value, self.headers
        encode = self.format.encode
        topics: list[str] = []
        values: list[bytes | None] = []
        keys: list[bytes | None] = []
        headers: list[list[Header] | None] = []
        skipped: set[int] = set()
        key = extras = None
        topic = str(self.topic)
        size_bytes = 0
        for record in records[start:] if start else records:
            blame = blame_function
            try:
                if topic_of:
                    topic = checked_topic(topic_of(record))
                if key_of:
                    given = key_of(record)
                    key = given.encode() if type(given) is str else _key_bytes(given)
                if headers_of:
                    extras = _header_list(headers_of(record))
                value = value_of(record) if value_of else record
                blame = blame_format
                payload = None if value is None else encode(value)
                if type(payload) is not bytes and value is not None:
                    payload = _as_bytes(payload, "a format's encode must return bytes")
            except Exception as error:
                index = start + len(values) + len(skipped)
                skipped.add(index)
                receipt.failed(index, error, blame(error))
            else:
                values.append(payload)
                if payload:
                    size_bytes += len(payload)
                if topic_of:
                    topics.append(topic)
                if key_of:
                    keys.append(key)
                    size_bytes += len(key or b"")
                if headers_of:
                    headers.append(extras)
                    size_bytes += sum(len(name) + len(text or b"") for name, text in extras or ())
                if size_bytes >= MAX_BATCH_BYTES:
                    break
        count = len(values)
        messages = Messages(
            topics or [topic] * count, values, keys or [None] * count, headers or [None] * count
        )
        end = start + count + len(skipped)
        indexes: Sequence[int] = range(start, end)
        if skipped:
            indexes = [index for index in indexes if index not in skipped]
        return MessageBatch(messages, receipt, indexes, size_bytes=size_bytes), end


def checked_topic(name: object) -> str:
    if not isinstance(name, str) or not is_topic_name(name):
        raise ValueError(
            f"{name!r} is not a topic's name: use up to 249 letters, digits, '.', '_' and '-'"
        )
    return name


def _key_bytes(key: object) -> bytes | None:
    if isinstance(key, str):
        return key.encode()
    if isinstance(key, bytes | bytearray | memoryview):
        return bytes(key)
    return None if key is None else _JSON.encode(key)


def _header_list(headers: HeadersLike | None) -> list[Header] | None:
    pairs: list[Header] = []
    for pair in headers.items() if isinstance(headers, Mapping) else headers or ():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise TypeError("headers must be a dict, or (name, value) pairs, with text for names")
        name, value = pair
        if b"\0" in name.encode():  # librdkafka would cut the name there.
            raise ValueError(f"the header name {name!r} holds a NUL")
        if isinstance(value, str):
            value = value.encode()
        elif value is not None:
            value = _as_bytes(value, "a header's value must be text, bytes or None")
        pairs.append((name, value))
    return pairs or None


def _as_bytes(value: object, rule: str) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{rule}, not {type(value).__name__}")
    return bytes(value)


def _varint_bytes(number: int) -> int:
    return number.bit_length() // 7 + 1
