"""A worker's files while they grow, in its scratch directory, and when each is whole."""

import math
from dataclasses import dataclass
from pathlib import Path

from streamlet import TransientError
from streamlet_files._shared.encoding import Encoding, Rows
from streamlet_files._sink.encodings import finish

MAX_FILE_BYTES = 2 * 2**30
MAX_OPEN_BYTES = 4 * 2**30
"""With this and `MAX_FILE_BYTES`, anything that is stored fits one S3 request, of 5 GB."""
MAX_OPEN_FILES = 20_000
_MARGIN = 1.05


@dataclass(slots=True)
class File:
    name: str
    """In the scratch directory, and then in staging."""
    partition: str
    opened_at: float
    limit_bytes: int
    """How far it may grow before it may be large enough."""
    size_bytes: int = 0
    logged_bytes: int = 0


class RollingFiles:
    """One open file for each partition. None holds a descriptor, or any of its data in memory.

    The writer calls it on an I/O thread, one call at a time, and takes what is in `closed`.
    """

    def __init__(self, scratch: Path, worker: int, encoding: Encoding, size_bytes: int) -> None:
        self.open: dict[str, File] = {}
        """By partition, oldest first."""
        self.closed: list[File] = []
        self.open_bytes = 0
        self._scratch = scratch
        self._worker = worker
        self._encoding = encoding
        self._size_bytes = size_bytes
        self._begun = 0

    def add(self, partition: str, rows: Rows, now: float) -> None:
        """Append to the partition's file, and go on in a new one wherever that is large enough."""
        everything = self._encoding.pack(rows)
        start, limit_bytes = 0, self._size_bytes
        while start < len(rows):
            file = self.open.get(partition) or self._begin(partition, now, limit_bytes)
            room = (file.limit_bytes - file.size_bytes) / len(everything)
            part = rows[start : start + max(1, math.ceil(room * len(rows)))]
            self._append(file, everything if len(part) == len(rows) else self._encoding.pack(part))
            start += len(part)
            if file.size_bytes >= file.limit_bytes:
                self._close(file, if_at_least_bytes=self._size_bytes)
                limit_bytes = file.limit_bytes
        while self.open_bytes > MAX_OPEN_BYTES or len(self.open) > MAX_OPEN_FILES:
            self._close(next(iter(self.open.values())))

    def close_older(self, opened_by: float) -> None:
        for file in [file for file in self.open.values() if file.opened_at <= opened_by]:
            self._close(file)

    def checked_path(self, file: File) -> Path:
        path = self._scratch / file.name
        if path.stat().st_size != file.size_bytes:
            raise TransientError(f"something else has changed {path}")
        return path

    def _begin(self, partition: str, now: float, limit_bytes: int) -> File:
        file = File(f"{self._worker}-{self._begun}", partition, now, limit_bytes)
        self._begun += 1
        self.open[partition] = file
        return file

    def _append(self, file: File, data: bytes) -> None:
        if not file.size_bytes:
            data = self._encoding.header + data
        with (self._scratch / file.name).open("ab") as opened:
            opened.write(data)
        file.size_bytes += len(data)
        self.open_bytes += len(data)

    def _close(self, file: File, if_at_least_bytes: int = 0) -> None:
        growing = self.checked_path(file)
        whole = finish(growing, self._encoding.suffix)
        whole_bytes = whole.stat().st_size
        if whole_bytes < if_at_least_bytes and file.size_bytes < MAX_FILE_BYTES:
            # Only writing a Parquet file shows its size. Now we know how much more it needs.
            wanted_bytes = file.size_bytes * if_at_least_bytes / whole_bytes * _MARGIN
            file.limit_bytes = min(math.ceil(wanted_bytes), MAX_FILE_BYTES)
            whole.unlink()
            return
        whole.rename(growing)
        del self.open[file.partition]
        self.open_bytes -= file.size_bytes
        self.closed.append(file)
