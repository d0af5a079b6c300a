"""Reads a file for `--feed`, as payloads in the format of the source that is fed."""

import gzip
import logging
import os
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from streamlet import Bytes, Cause, Format, Gzip, Json, JsonLines, Text
from streamlet.connector import blame_format
from streamlet_files._csv.format import Csv
from streamlet_files._folders.local import LocalStorage
from streamlet_files._parquet.format import Parquet
from streamlet_files._shared.errors import explained
from streamlet_files._shared.records import decodes
from streamlet_files._source.parquet_scanner import RowBlock
from streamlet_files._source.reader import scan
from streamlet_files._source.scanner import MAX_WARNINGS, Block

_log = logging.getLogger("streamlet")


def read_feed(path: str, format: Format[Any]) -> Iterator[tuple[list[bytes], float]]:
    """Yield payloads, and the share of the file that is read.

    A record that is not valid is passed on as it stands, for the job to treat as a bad record.
    """
    if isinstance(format, Gzip):
        for payloads, share in read_feed(path, format.format):
            yield [gzip.compress(payload, 1, mtime=0) for payload in payloads], share
        return
    path = os.path.expanduser(path)  # noqa: PTH111
    saved_as = _format_of_file(path, format)
    warnings = count()
    with explained("read", path), closing(scan(LocalStorage(), path, saved_as)) as scanner:
        while block := scanner.next_block():
            if payloads := block.payloads:
                if saved_as is not format:
                    payloads = list(_translated(path, block, saved_as, format, warnings))
                yield payloads, scanner.share_read()


def _format_of_file(path: str, format: Format[Any]) -> Format[Any]:
    if isinstance(format, Text | Bytes | Csv | JsonLines):
        return format
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    type = format.type if isinstance(format, Json | Parquet) else Any
    if suffix in (".csv", ".tsv"):
        return Csv(type)
    if suffix == ".parquet":
        return Parquet(type)
    if isinstance(format, Parquet):
        return Json(type)
    return format if isinstance(format, Json) else Json()


def _translated(
    path: str,
    block: Block | RowBlock,
    saved_as: Format[Any],
    wanted: Format[Any],
    warnings: Iterator[int],
) -> Iterator[bytes]:
    for index, payload in enumerate(block.payloads):
        try:
            if isinstance(wanted, Parquet):
                payload = msgspec.msgpack.encode(saved_as.decode(payload))
            # A format of the user's own may read the file's lines as they are.
            elif not (isinstance(saved_as, Json) and decodes(wanted, payload)):
                payload = wanted.encode(saved_as.decode(payload))
        except Exception as error:
            if blame_format(error) is not Cause.RECORD:
                raise
            # The job will only see that the payload is not in its format, so say why here.
            if next(warnings) < MAX_WARNINGS:
                line, why = block.details(index).position, str(error)
                why = why if why and why.isprintable() else repr(error)
                _log.warning("%s, %s is fed as a bad record: %s", path, line, why)
        yield payload
