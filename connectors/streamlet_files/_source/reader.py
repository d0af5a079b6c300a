"""Reads one file, and checks that what was read of it still stands."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import msgspec

from streamlet import Format, TransientError
from streamlet.connector import Chunk, ConnectorError, SplitReader
from streamlet_files._folders.storage import Status, Storage
from streamlet_files._parquet.format import Parquet
from streamlet_files._shared.errors import explained
from streamlet_files._source.parquet_scanner import ParquetScanner
from streamlet_files._source.position import Position
from streamlet_files._source.scanner import Scanner


def scan(storage: Storage, path: str, format: Format[Any]) -> Scanner | ParquetScanner:
    if isinstance(format, Parquet):
        return ParquetScanner(storage, path, format)
    return Scanner(storage, path, format)


@dataclass(frozen=True, slots=True)
class SourceFile:
    storage: Storage
    path: str
    format: Format[Any]

    def scan(self) -> Scanner | ParquetScanner:
        return scan(self.storage, self.path, self.format)

    def still_holds(self, position: Position, status: Status) -> bool:
        if position.offset == 0 or status.stamp == position.stamp:
            return True
        with closing(self.scan()) as scanner:
            return scanner.skip_to(position)

    def changed(self, position: Position) -> str:
        return (
            f"{self.path} has changed in the part that was already read (up to "
            f"{self.place(position)}): put that part back as it was, and add new records at the "
            "end or in a new file"
        )

    def place(self, position: Position) -> str:
        return f"{'row' if isinstance(self.format, Parquet) else 'line'} {position.line}"


class FileReader(SplitReader[Position]):
    """A block at each `read`. The first opens the file, as does one after an error.

    If the split `ends`, the job may forget it. Otherwise it stops, and a later run goes on in it.
    """

    def __init__(self, file: SourceFile, position: Position, *, is_read: bool, ends: bool) -> None:
        self._file = file
        self._position = position
        self._is_read = is_read
        self._ends = ends
        self._scanner: Scanner | ParquetScanner | None = None

    def read(self) -> Chunk[Position]:
        if self._is_read:
            return self._last(self._position)
        try:
            with explained("read", self._file.path):
                chunk = self._next_chunk()
        except TransientError:
            self.close()  # A read that failed half way leaves the scanner at an unknown place.
            raise
        self._position = chunk.position
        return chunk

    def close(self) -> None:
        scanner, self._scanner = self._scanner, None
        if scanner:
            scanner.close()

    def _next_chunk(self) -> Chunk[Position]:
        file = self._file
        if (scanner := self._scanner) is None:
            scanner = self._scanner = file.scan()
            if not scanner.skip_to(self._position):
                raise ConnectorError(file.changed(self._position))
        if (block := scanner.next_block()) is not None:
            progress = scanner.share_read()
            return Chunk(block.payloads, scanner.position, details=block.details, progress=progress)
        # A file that is cut short or rewritten while it is open seems to end like any other.
        status = file.storage.status(file.path)
        if status and not file.still_holds(scanner.position, status):
            raise ConnectorError(file.changed(scanner.position))
        return self._last(msgspec.structs.replace(scanner.position, finished=True))

    def _last(self, end: Position) -> Chunk[Position]:
        return Chunk([], end, ended=self._ends, stopped=not self._ends, progress=1.0)
