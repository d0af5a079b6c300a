"""Reads the files that match a pattern, each as one split."""

import glob
import os
from contextlib import closing
from pathlib import Path
from typing import Any, overload

import msgspec
from typing_extensions import TypeVar

from streamlet import Format, Json, TransientError
from streamlet.connector import (
    Chunk,
    ConnectorError,
    Listing,
    Source,
    Split,
    SplitReader,
    check_format,
)
from streamlet_files._shared.errors import explained
from streamlet_files._shared.paths import local_path
from streamlet_files._shared.records import without_gzip
from streamlet_files._source.content import stamp
from streamlet_files._source.scanner import Position, Scanner

T = TypeVar("T", default=Any)

_JSON = Json()


class FileSource(Source[T, Position]):
    """Reads the files that match `pattern` when the job is submitted, and then ends.

    `pattern` is a file, a folder or a glob. Submitted again, the job reads new files and appended
    records, and refuses a file in which anything that it has read has changed.
    """

    position_type = Position
    finite = True
    max_open_splits = 1

    @overload
    def __init__(self: "FileSource[Any]", pattern: str | os.PathLike[str]) -> None: ...

    @overload
    def __init__(self, pattern: str | os.PathLike[str], *, format: Format[T]) -> None: ...

    def __init__(self, pattern: str | os.PathLike[str], *, format: Format[Any] = _JSON) -> None:
        check_format(format)
        self.format = without_gzip(format)
        self.identity = str(local_path(pattern, "FileSource's pattern"))

    def splits(self, listing: Listing[Position]) -> list[Split[Position]]:
        paths = _matches(self.identity)
        if listing.first and not paths:
            raise ConnectorError(f"no file matches {self.identity} (in {Path.cwd()})")
        stops: dict[str, Position | None] = dict.fromkeys(paths)
        for path, position in listing.known.items():
            with explained("read", path):
                # glob passes in silence over a folder that it cannot list.
                if path not in stops and not position.finished and Path(path).is_file():
                    stops[path] = None
                if position.finished and (path not in stops or _is_untouched(path, position)):
                    stops[path] = position
                elif path not in stops:
                    gone = f"{path} is gone, and was read only up to line {position.line}"
                    listing.gap(gone, [path])
                elif listing.restoring and not _still_holds(path, position, self.format):
                    listing.gap(_changed(path, position), [path])
        return [Split(path, Position(), stop=stop) for path, stop in stops.items()]

    def open(self, split: Split[Position], position: Position) -> SplitReader[Position]:
        return _FileReader(split, position, self.format)


class _FileReader(SplitReader[Position]):
    """Reads one file, a block at each `read`. The first opens it, as does one after an error."""

    def __init__(self, split: Split[Position], position: Position, format: Format[Any]) -> None:
        self._path = split.id
        self._has_nothing_new = split.stop is not None
        self._format = format
        self._position = position
        self._scanner: Scanner | None = None

    def read(self) -> Chunk[Position]:
        if self._has_nothing_new:
            return Chunk([], self._position, stopped=True, progress=1.0)
        try:
            with explained("read", self._path):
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
        path = self._path
        if (scanner := self._scanner) is None:
            scanner = self._scanner = Scanner(path, self._format)
            if not scanner.skip_to(self._position):
                raise ConnectorError(_changed(path, self._position))
        if (block := scanner.next_block()) is not None:
            progress = scanner.share_read()
            return Chunk(block.payloads, scanner.position, details=block.details, progress=progress)
        # A file that is cut short or rewritten while it is open seems to end like any other.
        if Path(path).exists() and not _still_holds(path, scanner.position, self._format):
            raise ConnectorError(_changed(path, scanner.position))
        end = msgspec.structs.replace(scanner.position, finished=True)
        return Chunk([], end, stopped=True, progress=1.0)


def _matches(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    if Path(pattern).exists():
        pattern = glob.escape(pattern) + ("/*" if Path(pattern).is_dir() else "")
    # Unlike Path.glob, this leaves out hidden files, such as those that a FileSink has staged.
    found = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207
    paths = sorted({str(path) for path in found if path.is_file()})
    for path in paths:
        if path != path.encode(errors="replace").decode():
            raise ConnectorError(f"the name of {os.fsencode(path)!r} is not UTF-8: rename the file")
    return paths


def _is_untouched(path: str, position: Position) -> bool:
    return stamp(Path(path).stat()) == position.stamp


def _still_holds(path: str, position: Position, format: Format[Any]) -> bool:
    if position.offset == 0 or _is_untouched(path, position):
        return True
    with closing(Scanner(path, format)) as scanner:
        return scanner.skip_to(position)


def _changed(path: str, position: Position) -> str:
    return (
        f"{path} has changed in the part that was already read (up to line {position.line}): "
        "put that part back as it was, and add new records at the end or in a new file"
    )
