"""Puts a temporary directory in the place of the S3 that a job's files are in."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from streamlet import Bytes, Format
from streamlet.connector import ConnectorError, Sink, Source, StandIn
from streamlet_files import Csv, FileSink, FileSource, Parquet
from streamlet_files._folders.location import SANDBOX_VARIABLE
from streamlet_files._sink.encodings import encoding_of, finish
from streamlet_files._source.reader import scan

SAMPLES = 5
SAMPLE_CHARS = 200

Connector = Source[Any, Any] | Sink[Any]


class S3StandIn(StandIn):
    """`s3://bucket/key` is the file `bucket/key` there. Local sources and sinks stay real."""

    def __init__(self) -> None:
        self._opened = ExitStack()
        self._fed = count()

    def serves(self, connector: Connector) -> bool:
        return isinstance(connector, FileSource | FileSink) and connector._location.is_s3

    def start(self, connectors: Sequence[Connector]) -> Mapping[str, str]:
        self._sources = [source for source in connectors if isinstance(source, FileSource)]
        self._sinks = {s._location.text: s for s in connectors if isinstance(s, FileSink)}
        directory = tempfile.TemporaryDirectory(prefix="streamlet-s3-", ignore_cleanup_errors=True)
        return {SANDBOX_VARIABLE: self._opened.enter_context(directory)}

    def inputs(self, source: Source[Any, Any]) -> Sequence[str]:
        """The pattern as far as a command line can name it plainly, and the whole of it."""
        plain = re.sub(r"/[^/]*[*?[=].*", "", source.identity)
        return list(dict.fromkeys([plain, source.identity]))

    def feed(self, name: str, payloads: Sequence[bytes]) -> None:
        sources = {s.identity: s for s in self._sources if name in self.inputs(s)}
        for source in sources.values():
            file = Path(source._location.fed_folder() or "", f"{next(self._fed):09}")
            file.parent.mkdir(parents=True, exist_ok=True)
            _write(file, payloads, source.format)

    def summary(self) -> Iterator[str]:
        for url, sink in sorted(self._sinks.items()):
            storage, folder = sink._location.resolve()
            paths = sorted(storage.matches(folder, deep=True))
            records, samples = 0, list[str]()
            for path in paths:
                for payloads in _read(sink, path):
                    records += len(payloads)
                    samples += [
                        f"  {os.path.relpath(path, folder)}: {_text(payload, sink._format)}"
                        for payload in payloads[: SAMPLES - len(samples)]
                    ]
            files = _counted(len(paths), "file")
            yield f'S3 folder "{url}": {_counted(records, "record")} in {files}'
            yield from samples

    def close(self) -> None:
        self._opened.close()


def _write(file: Path, payloads: Sequence[bytes], format: Format[Any]) -> None:
    if isinstance(format, Parquet):
        encoding = encoding_of(format)
        try:
            rows, _ = encoding.encode(list(map(format.decode, payloads)), _raise)
        except (ValueError, msgspec.DecodeError, ConnectorError):
            raise ConnectorError("no Parquet file can hold a bad record: correct it") from None
        file.write_bytes(encoding.header + encoding.pack(rows))
        finish(file, encoding.suffix).rename(file)
    elif isinstance(format, Csv):  # Each payload is the header, and then its row.
        header = payloads[0].partition(b"\n")[0]
        file.write_bytes(b"\n".join([header, *(row[len(header) + 1 :] for row in payloads)]))
    else:
        file.write_bytes(b"\n".join(payloads))


def _raise(index: int, error: Exception) -> None:
    raise error


def _read(sink: FileSink[Any], path: str) -> Iterator[list[bytes]]:
    format = sink._format if isinstance(sink._format, Csv | Parquet) else Bytes()
    with closing(scan(sink._location.resolve()[0], path, format)) as scanner:
        while block := scanner.next_block():
            yield block.payloads


def _text(payload: bytes, format: Format[Any]) -> str:
    if isinstance(format, Parquet):
        payload = msgspec.json.encode(msgspec.msgpack.decode(payload))
    elif isinstance(format, Csv):
        payload = payload.partition(b"\n")[2]
    text = payload.decode(errors="backslashreplace")
    return text if len(text) <= SAMPLE_CHARS else f"{text[:SAMPLE_CHARS]}..."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
