"""Writes Parquet. A file cannot be added to, so it grows as an Arrow stream until it is whole."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamlet_files._parquet.tables import Tables
from streamlet_files._shared.encoding import Encoding

ROW_GROUP_BYTES = 32 * 2**20
"""In memory. On disk a row group is usually several times smaller."""
_ARRAY_OVERHEAD_BYTES = 512
_CODEC = "lz4"


class ArrowStream(Encoding):
    suffix = ".parquet"

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.header = pa.compress(tables.schema.serialize(), _CODEC, asbytes=True)

    def encode(
        self, records: Sequence[Any], failed: Callable[[int, Exception], None]
    ) -> tuple[pa.Table, int]:
        table = self._tables.table(records, failed)
        return table, _size_bytes(table)

    def join(self, batches: Sequence[pa.Table]) -> pa.Table:
        return pa.concat_tables(batches).combine_chunks()

    def take(self, rows: pa.Table, indexes: Sequence[int]) -> pa.Table:
        return rows.take(pa.array(indexes, pa.int32()))

    def pack(self, rows: pa.Table) -> bytes:
        messages = (batch.serialize() for batch in rows.to_batches())
        return b"".join(pa.compress(message, _CODEC) for message in messages)


def to_parquet(stream: Path, target: Path) -> None:
    """The stream carries its schema, so a later version of the job can finish it too."""
    with (
        pa.input_stream(stream, compression=_CODEC) as source,
        pa.ipc.open_stream(source) as batches,
        pq.ParquetWriter(target, batches.schema, compression="snappy") as writer,
    ):
        group: list[pa.RecordBatch] = []
        size_bytes = 0
        for batch in batches:
            group.append(batch)
            size_bytes += _size_bytes(batch)
            if size_bytes >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size_bytes = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _size_bytes(rows: pa.Table | pa.RecordBatch) -> int:
    return int(rows.get_total_buffer_size() + _ARRAY_OVERHEAD_BYTES * rows.num_columns)
