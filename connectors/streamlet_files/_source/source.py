"""Reads the files that match a pattern, each as one split."""

import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import Any, overload

from typing_extensions import TypeVar

from streamlet import Format, Json
from streamlet.connector import (
    ConnectorError,
    Listing,
    Source,
    Split,
    SplitReader,
    check_format,
    seconds,
)
from streamlet_files._folders.location import Location
from streamlet_files._parquet.format import Parquet
from streamlet_files._shared.errors import explained
from streamlet_files._shared.records import without_gzip
from streamlet_files._source.forgetting import Files
from streamlet_files._source.listing import Lister, path_of
from streamlet_files._source.position import Position
from streamlet_files._source.reader import FileReader, SourceFile

T = TypeVar("T", default=Any)
Pattern = str | os.PathLike[str]
Interval = float | timedelta | str

_JSON = Json()
_log = logging.getLogger("streamlet")


class FileSource(Source[T, Position]):
    """Reads the files that match `pattern` when the job is submitted, and then ends.

    `pattern` is a file, a folder or a glob, and may begin with `s3://`. Submitted again, the job
    reads new files and appended records, and refuses a file in which anything that it has read has
    changed. With `watch`, it looks for those that often, and never ends.
    """

    position_type = Position
    finite = True
    max_open_splits = 1

    @overload
    def __init__(
        self: "FileSource[Any]", pattern: Pattern, *, watch: Interval | None = None
    ) -> None: ...

    @overload
    def __init__(
        self, pattern: Pattern, *, format: Format[T], watch: Interval | None = None
    ) -> None: ...

    def __init__(
        self, pattern: Pattern, *, format: Format[Any] = _JSON, watch: Interval | None = None
    ) -> None:
        check_format(format)
        self.format = without_gzip(format)
        self._location = Location(pattern, "FileSource's pattern")
        self.identity = self._location.text
        self._lister: Lister | None = None
        if watch is not None:
            self.finite = False
            self.list_every_s = seconds(watch, "FileSource's watch", allow_zero=False)

    def splits(self, listing: Listing[Position]) -> list[Split[Position]]:
        if listing.restoring or self._lister is None:
            watch_s = None if listing.finite or self.finite else self.list_every_s
            self._lister = Lister(self._location.resolve()[0], self.format, watch_s)
        if not (lister := self._lister).is_due(listing):
            return [Split(split_id, Position()) for split_id in listing.known]
        files = self._matches()
        if listing.first and not files and not self._location.sandbox():
            where = "" if self._location.is_s3 else f" (in {Path.cwd()})"
            if self.finite:
                raise ConnectorError(f"no file matches {self.identity}{where}")
            _log.warning("no file matches %s%s yet", self.identity, where)
        return lister.splits(listing, files)

    def open(self, split: Split[Position], position: Position) -> SplitReader[Position]:
        file = SourceFile(self._location.resolve()[0], path_of(split.id), self.format)
        is_read = split.stop is not None or position.horizon is not None
        return FileReader(file, position, is_read=is_read, ends=not self.finite)

    def _matches(self) -> Files:
        storage, pattern = self._location.resolve()
        is_parquet = isinstance(self.format, Parquet)
        with explained("list", self.identity):
            files = storage.matches(pattern, deep=is_parquet)
            if fed := self._location.fed_folder():
                files |= storage.matches(fed, deep=False)
        if not is_parquet:
            return files
        # Spark and its kin leave `_SUCCESS`, `_temporary/` and empty markers among their files.
        named = set(pattern.split("/"))
        return {
            path: status
            for path, status in files.items()
            if status.size_bytes and not any(p.startswith("_") for p in {*path.split("/")} - named)
        }
