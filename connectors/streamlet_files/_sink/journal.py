"""Keeps open files through a crash.

Storing each of them at each checkpoint would take a request for each. So a checkpoint stores one
segment, with what all of them have gained since the last, and a recovery puts them together again.
"""

import struct
from collections.abc import Callable, Collection, Iterable
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from streamlet.connector import ConnectorError
from streamlet_files._sink.rolling import RollingFiles

MAX_SEGMENTS = 1000
_PIECE = struct.Struct("<32pQ")
"""A file's name, and how many of its bytes follow."""
_COPY_BYTES = 2**20


class Journal:
    """The writer calls `extend` at each checkpoint, and deletes `obsolete` at its commit."""

    def __init__(self, files: RollingFiles, scratch: Path, put: Callable[[str], None]) -> None:
        self.segments: list[str] = []
        self.obsolete: list[str] = []
        self._files = files
        self._scratch = scratch
        self._put = put
        self._size_bytes = 0

    def extend(self, segment: str) -> None:
        files = self._files.open.values()
        # Once most of it is about files that have closed, it starts afresh, and so stays bounded.
        if self._size_bytes > 2 * self._files.open_bytes or len(self.segments) >= MAX_SEGMENTS:
            self.obsolete += self.segments
            self.segments, self._size_bytes = [], 0
            for file in files:
                file.logged_bytes = 0
        if not (grown := [file for file in files if file.logged_bytes < file.size_bytes]):
            return
        with (self._scratch / segment).open("wb") as target:
            for file in grown:
                size_bytes = file.size_bytes - file.logged_bytes
                target.write(_PIECE.pack(file.name.encode(), size_bytes))
                with self._files.checked_path(file).open("rb") as source:
                    source.seek(file.logged_bytes)
                    _copy(source, target, size_bytes)
                file.logged_bytes = file.size_bytes
                self._size_bytes += size_bytes
        self._put(segment)
        self.segments.append(segment)


def replay(segments: Iterable[BufferedReader], names: Collection[str], scratch: Path) -> None:
    """Make the files with those `names` in `scratch`, as they were at the last of the segments."""
    for segment in segments:
        with segment:
            while piece := segment.read(_PIECE.size):
                name, size_bytes = _PIECE.unpack(piece)
                if name.decode() in names:
                    with (scratch / name.decode()).open("ab") as target:
                        _copy(segment, target, size_bytes)
                else:
                    segment.seek(size_bytes, 1)


def _copy(source: BinaryIO, target: BinaryIO, size_bytes: int) -> None:
    while size_bytes:
        if not (data := source.read(min(_COPY_BYTES, size_bytes))):
            raise ConnectorError("a journal in .staging is cut short: put it back as it was")
        size_bytes -= target.write(data)
