"""Parquet as the format of a `FileSource` or a `FileSink`."""

from typing import Any, Generic

import msgspec
from typing_extensions import TypeForm, TypeVar

from streamlet import InvalidJob
from streamlet.connector import ConnectorError

T = TypeVar("T")

_FOR_FILES = "Parquet is a format of whole files: use it with FileSource or FileSink"


class Parquet(Generic[T]):
    """Rows as instances of `type`, which has a field for each column.

    A payload is one row as MessagePack, so that it can be read again away from its file. For
    a row that Python cannot hold, it is the reason as a string.
    """

    def __init__(self, type: TypeForm[T]) -> None:
        try:
            from streamlet_files._parquet.tables import Tables
        except ModuleNotFoundError as error:
            raise InvalidJob(
                f'Parquet needs {error.name}, which comes with: pip install "streamlet[parquet]"'
            ) from None
        self.type: Any = type
        self._tables = Tables(type, "Parquet")
        self._decode = msgspec.msgpack.Decoder(type, strict=False).decode

    def decode(self, payload: bytes, /) -> T:
        try:
            record: T = self._decode(payload)
        except msgspec.DecodeError:
            _explain(payload)
            raise
        return record

    def encode(self, value: T, /) -> bytes:
        raise ConnectorError(_FOR_FILES)


def _explain(payload: bytes) -> None:
    """Raise the cause, unless it is that a row does not fit the type."""
    try:
        row = msgspec.msgpack.decode(payload)
    except msgspec.DecodeError:
        raise ConnectorError(_FOR_FILES) from None
    if isinstance(row, str):
        raise ValueError(row) from None
