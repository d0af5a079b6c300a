"""Writes each record exactly once, in files that appear when their checkpoint completes."""

import gzip
import os
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from typing_extensions import TypeVar

from streamlet import Format, Gzip, InvalidJob, Json, TransientError
from streamlet.connector import (
    ConnectorError,
    Receipt,
    Recovery,
    Sink,
    SinkContext,
    Writer,
    blame_format,
    check_format,
)
from streamlet_files._csv.format import Csv
from streamlet_files._shared.errors import explained
from streamlet_files._shared.paths import local_path
from streamlet_files._shared.records import MAX_RECORD_BYTES, without_gzip
from streamlet_files._sink.staging import Staged, publish, run_folder, run_name, sync, take_over

T = TypeVar("T", contravariant=True, default=Any)

MAX_BUFFERED_BYTES = 4 * 2**20
_JSON = Json()


class FileSink(Sink[T]):
    """Writes one file in `folder` for each checkpoint and worker that has records.

    A file appears whole, and only when its checkpoint is complete. `Gzip(format)` gzips the files.
    """

    transactional = True

    def __init__(self, folder: str | os.PathLike[str], *, format: Format[T] = _JSON) -> None:
        check_format(format)
        self._folder = local_path(folder, "FileSink's folder")
        self._format = without_gzip(format)
        self._gzipped = isinstance(format, Gzip)
        if isinstance(self._format, Csv) and self._format._fields is None:
            raise InvalidJob("FileSink's Csv needs a type to know its columns: use Csv(YourType)")

    def recover(self, recovery: Recovery) -> None:
        with explained("write to", self._folder):
            take_over(self._folder.expanduser(), recovery)

    def open(self, context: SinkContext) -> Writer[T]:
        folder = self._folder.expanduser().absolute()
        if not (folder / run_folder(context)).is_dir():
            raise ConnectorError(
                f"{folder / run_folder(context)} is missing: another run has taken the job over, "
                "or the job's machines do not all share the folder"
            )
        return _FileWriter(folder, self._format, context, gzipped=self._gzipped)


class _FileWriter(Writer[T]):
    """Appends one worker's records to a staged file.

    `write` encodes into a buffer, which `poll` hands to an I/O thread, one append at a time. At a
    barrier `prepare` syncs the file and names it in the checkpoint. Once that is complete, `commit`
    publishes it.
    """

    def __init__(
        self, folder: Path, format: Format[T], context: SinkContext, *, gzipped: bool
    ) -> None:
        self._folder = folder
        self._run = folder / run_folder(context)
        self._format = format
        self._context = context
        self._gzipped = gzipped
        self._header = format._header.encode() + b"\n" if isinstance(format, Csv) else b""
        self._buffer = bytearray()
        self._buffered: list[tuple[Receipt, int]] = []
        self._appending: tuple[Future[None], list[tuple[Receipt, int]]] | None = None
        self._files_begun = 0
        self._file_bytes = 0
        self._prepared: Staged | None = None

    def write(self, records: Sequence[T], receipt: Receipt) -> None:
        lines = []
        for index, record in enumerate(records):
            try:
                lines.append(self._line(record))
            except Exception as error:
                receipt.failed(index, error, blame_format(error))
        if lines:
            self._buffer += b"\n".join(lines) + b"\n"
            self._buffered.append((receipt, len(lines)))
        self.poll()

    def poll(self) -> None:
        if self._appending and self._appending[0].done():
            call, batches = self._appending
            call.result()  # Part of a failed write may have landed, so only a restart tries again.
            self._appending = None
            for receipt, count in batches:
                receipt.delivered(count)
        if self._buffered and not self._appending:
            call = self._context.call(partial(self._append, bytes(self._buffer)))
            self._appending = (call, self._buffered)
            self._buffer, self._buffered = bytearray(), []

    def flush(self) -> None:
        self.poll()

    def full(self) -> bool:
        return len(self._buffer) >= MAX_BUFFERED_BYTES

    def explain(self) -> str | None:
        return f"a write to {self._file} has not returned" if self._appending else None

    def prepare(self, checkpoint: int) -> bytes:
        if not self._file_bytes:
            return b""
        with explained("write to", self._folder):
            if self._file.stat().st_size != self._file_bytes:
                raise TransientError(f"something else has changed {self._file}")
            sync(self._file)
            sync(self._run)
        context = self._context
        name = f"part-{checkpoint:010}-{context.worker:03}-{run_name(context)}{self._suffix()}"
        self._prepared = Staged(str(run_folder(context)), self._file.name, name)
        self._files_begun += 1
        self._file_bytes = 0
        return msgspec.json.encode(self._prepared)

    def commit(self, checkpoint: int) -> None:
        if self._prepared:
            with explained("write to", self._folder):
                publish(self._folder, self._run, self._prepared)
            self._prepared = None

    @property
    def _file(self) -> Path:
        return self._run / f"{self._context.worker}-{self._files_begun}"

    def _suffix(self) -> str:
        kind = ".jsonl" if isinstance(self._format, Json) else ".csv" if self._header else ".txt"
        return f"{kind}.gz" if self._gzipped else kind

    def _line(self, record: T) -> bytes:
        line = self._format.encode(record)
        if len(line) >= MAX_RECORD_BYTES:
            raise ValueError(f"the record is over the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        if (b"\n" in line or b"\r" in line) and not self._header:
            raise ValueError(
                "the record holds a line break, so it would be read back as several: "
                "use Json() or Csv(YourType)"
            )
        return line

    def _append(self, data: bytes) -> None:
        if not self._file_bytes:
            data = self._header + data
        if self._gzipped:
            data = gzip.compress(data, compresslevel=6, mtime=0)
        with explained("write to", self._folder), self._file.open("ab") as file:
            file.write(data)
        self._file_bytes += len(data)
