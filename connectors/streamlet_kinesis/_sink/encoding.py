"""Makes a partition key and data of a record, or says why the record cannot be sent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamlet import Format, Json
from streamlet.connector import blame_format, blame_function
from streamlet_kinesis._sink.put_records import SendFailure

_MAX_KEY_CHARS = 256
_JSON: Json[Any] = Json()


@dataclass(slots=True)
class Encoded:
    key: str | None
    """None if the `key` function itself failed."""
    data: bytes | None = None
    size_bytes: int = 0
    failure: SendFailure | None = None


@dataclass(frozen=True, slots=True)
class Encoder:
    """Runs the user's `key`, `value` and format, on the worker's thread, at each attempt."""

    key: Callable[[Any], object]
    value: Callable[[Any], object] | None
    format: Format[Any]

    def encode(self, record: object) -> Encoded:
        key, blame = None, blame_function
        try:
            key, key_bytes = _partition_key(self.key(record))
            value = self.value(record) if self.value else record
            blame = blame_format
            data = self.format.encode(value)
            # Kinesis would refuse the whole call for one such record.
            if not isinstance(data, bytes):
                raise TypeError(f"a format must encode to bytes, not {type(data).__name__}")
        except Exception as error:
            return Encoded(key, failure=SendFailure(error, blame(error)))
        return Encoded(key, data, key_bytes + len(data))


def _partition_key(key: object) -> tuple[str, int]:
    """The key as text, and its size in bytes."""
    if key is None:
        raise ValueError("Kinesis needs a partition key, and key= returned None")
    if not isinstance(key, str):
        key = (key if isinstance(key, bytes) else _JSON.encode(key)).decode()
    if not 0 < len(key) <= _MAX_KEY_CHARS:
        raise ValueError(
            f"a partition key has 1 to {_MAX_KEY_CHARS} characters, and key= returned {len(key)}"
        )
    return key, len(key.encode())
