"""Turns records of one type into Arrow tables."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from msgspec import inspect

from streamlet import InvalidJob
from streamlet_files._parquet.columns import WITH_FIELDS, Misfit, Unsupported, column_of


class Tables:
    """`schema` has a column for each field of `type`. `user` names the caller in messages."""

    def __init__(self, type: Any, user: str) -> None:
        try:
            kind = inspect.type_info(type)
            if not isinstance(kind, WITH_FIELDS):
                raise Unsupported(
                    "use a msgspec.Struct, a dataclass or a TypedDict, with a field for each column"
                )
            self._records = column_of(kind, "$")
        except (Unsupported, TypeError, NameError) as error:
            raise InvalidJob(f"{user} cannot hold {type!r}: {error}") from None
        self.schema = pa.schema(self._records.type)

    def table(self, records: Sequence[Any], failed: Callable[[int, Exception], None]) -> pa.Table:
        """The records that fit, in order. `failed` gets the index and the error of each other."""
        return pa.Table.from_batches(self._batches(records, 0, failed), self.schema)

    def _batches(
        self, records: Sequence[Any], start: int, failed: Callable[[int, Exception], None]
    ) -> list[pa.RecordBatch]:
        try:
            return [pa.RecordBatch.from_struct_array(self._records.array(records))]
        except (Misfit, AttributeError) as error:
            if len(records) == 1:
                failed(start, error)
                return []
        half = len(records) // 2
        return [
            *self._batches(records[:half], start, failed),
            *self._batches(records[half:], start + half, failed),
        ]
