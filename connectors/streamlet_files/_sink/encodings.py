"""Chooses a format's `Encoding`, and has the plain one: a line for each record."""

import gzip
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from streamlet import Format, Gzip, InvalidJob, Json, JsonLines
from streamlet_files._csv.format import Csv
from streamlet_files._parquet.format import Parquet
from streamlet_files._shared.encoding import Encoding
from streamlet_files._shared.records import MAX_RECORD_BYTES, without_gzip

_LINE_OVERHEAD_BYTES = 40


def encoding_of(format: Format[Any]) -> Encoding:
    inner, gzipped = without_gzip(format), isinstance(format, Gzip)
    if isinstance(inner, Csv) and inner._fields is None:
        raise InvalidJob("FileSink's Csv needs a type to know its columns: use Csv(YourType)")
    if not isinstance(inner, Parquet):
        return _Lines(inner, gzipped=gzipped)
    if gzipped:
        raise InvalidJob("Parquet is compressed already, and no reader opens it gzipped: drop Gzip")
    from streamlet_files._parquet.writing import ArrowStream

    return ArrowStream(inner._tables)


def finish(growing: Path, suffix: str) -> Path:
    """The file as readers get it: `growing` itself, or a new one beside it."""
    if suffix != ".parquet":
        return growing
    from streamlet_files._parquet.writing import to_parquet

    to_parquet(growing, whole := growing.with_suffix(".whole"))
    return whole


class _Lines(Encoding):
    def __init__(self, format: Format[Any], *, gzipped: bool) -> None:
        self._format = format
        self._gzipped = gzipped
        self._is_csv = isinstance(format, Csv)
        is_json = isinstance(format, Json | JsonLines)
        kind = ".jsonl" if is_json else ".csv" if self._is_csv else ".txt"
        self.suffix = f"{kind}.gz" if gzipped else kind
        self.header = self.pack([format._header.encode()]) if isinstance(format, Csv) else b""

    def encode(
        self, records: Sequence[Any], failed: Callable[[int, Exception], None]
    ) -> tuple[list[bytes], int]:
        lines = []
        for index, record in enumerate(records):
            try:
                lines.append(self._line(record))
            except Exception as error:
                failed(index, error)
        return lines, sum(map(len, lines)) + _LINE_OVERHEAD_BYTES * len(lines)

    def join(self, batches: Sequence[list[bytes]]) -> list[bytes]:
        return list(chain.from_iterable(batches))

    def take(self, rows: list[bytes], indexes: Sequence[int]) -> list[bytes]:
        return [rows[index] for index in indexes]

    def pack(self, rows: list[bytes]) -> bytes:
        data = b"\n".join(rows) + b"\n"
        return gzip.compress(data, compresslevel=6, mtime=0) if self._gzipped else data

    def _line(self, record: Any) -> bytes:
        line = self._format.encode(record)
        if len(line) >= MAX_RECORD_BYTES:
            raise ValueError(f"the record is over the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        if (b"\n" in line or b"\r" in line) and not self._is_csv:
            if isinstance(self._format, JsonLines):
                return line.removesuffix(b"\n")
            raise ValueError(
                "the record holds a line break, so it would be read back as several: "
                "use Json() or Csv(YourType)"
            )
        return line
