"""Writes each record exactly once, in files that appear whole when a checkpoint completes."""

import math
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from typing_extensions import TypeVar

from streamlet import Format, InvalidJob, Json
from streamlet.connector import (
    ConnectorError,
    Recovery,
    Sink,
    SinkContext,
    Writer,
    check_format,
    check_function,
    seconds,
    size_bytes,
)
from streamlet_files._folders.location import Location
from streamlet_files._shared.errors import explained
from streamlet_files._shared.records import without_gzip
from streamlet_files._sink.encodings import encoding_of
from streamlet_files._sink.rolling import MAX_FILE_BYTES
from streamlet_files._sink.staging import Staging
from streamlet_files._sink.writer import FileWriter, Rules

T = TypeVar("T", contravariant=True, default=Any)

_JSON = Json()


class FileSink(Sink[T]):
    """Writes files in `folder`, which may be `s3://bucket/prefix`. `Gzip(format)` gzips them.

    `partition(record)` is a dict such as `{"dt": "2026-01-31"}`, and names the record's subfolder.
    Each worker has one file open in each. It appears, whole, at the first checkpoint after it has
    reached `roll_size` or the age `roll_after`; with neither, at the next checkpoint.
    """

    transactional = True
    _limits_bytes = True

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        format: Format[T] = _JSON,
        partition: Callable[[T], Mapping[str, Any]] | None = None,
        roll_size: int | str | None = None,
        roll_after: float | timedelta | str | None = None,
    ) -> None:
        check_format(format)
        self._location = Location(folder, "FileSink's folder")
        self._format = without_gzip(format)
        check_function(partition, "FileSink's partition", "record", optional=True)
        most_bytes, age_s = MAX_FILE_BYTES, 0.0
        if roll_size is not None:
            most_bytes, age_s = size_bytes(roll_size, "FileSink's roll_size"), math.inf
            if not 0 < most_bytes <= MAX_FILE_BYTES:
                raise InvalidJob(f"FileSink's roll_size must be 1 byte to 2GiB, not {roll_size!r}")
        if roll_after is not None:
            age_s = seconds(roll_after, "FileSink's roll_after", allow_zero=False)
        self._rules = Rules(encoding_of(format), partition, most_bytes, age_s)

    def recover(self, recovery: Recovery) -> None:
        with explained("write to", self._location.text):
            self._staging(recovery.context).take_over(recovery)

    def open(self, context: SinkContext) -> Writer[T]:
        staging = self._staging(context)
        with explained("write to", self._location.text):
            if not staging.storage.has_folder(staging.own):
                raise ConnectorError(
                    f"{staging.own} is missing: another run has taken the job over, "
                    "or the job's machines do not all share the folder"
                )
            return FileWriter(staging, self._rules, context)

    def _staging(self, context: SinkContext) -> Staging:
        storage, folder = self._location.resolve()
        whole = folder if self._location.is_s3 else str(Path(folder).absolute())
        return Staging(storage, whole, context)
