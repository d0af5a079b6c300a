"""A file's content as UTF-8, however it was packed and encoded."""

import codecs
import gzip
import io
import zlib

from streamlet.connector import ConnectorError
from streamlet_files._folders.storage import Storage

_GZIP = b"\x1f\x8b"
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark is the start of this one.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Zip (and so Excel), old Excel, Zstandard, bzip2 and xz.
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"(\xb5/\xfd", b"BZh9", b"\xfd7zX")


class Content:
    """An open file. `Scanner` calls `read`, whose first call detects the encoding."""

    def __init__(self, storage: Storage, path: str) -> None:
        self._path = path
        self._file, status = storage.open(path)
        self.stamp = status.stamp
        self._size_bytes = status.size_bytes
        self._unpacked: gzip.GzipFile | io.BufferedReader = self._file
        if self._file.peek(2).startswith(_GZIP):
            self._unpacked = gzip.GzipFile(fileobj=self._file)
        self._decoder: codecs.IncrementalDecoder | None = None
        self._started = False

    def read(self, size_bytes: int) -> bytes:
        """About `size_bytes` more, and nothing only at the end."""
        try:
            data = self._unpacked.read(max(size_bytes, 4))
            if not self._started:
                data = self._start(data)
            if self._decoder is None:
                return data
            return self._decoder.decode(data, final=not data).encode() or (
                data and self.read(size_bytes)
            )
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ConnectorError(
                f"{self._path} is a damaged or unfinished gzip file ({error}): copy it again"
            ) from None
        except UnicodeDecodeError as error:
            raise ConnectorError(
                f"{self._path} begins as {error.encoding} but does not go on so "
                f"({error.reason}): save it as UTF-8"
            ) from None

    def share_read(self) -> float:
        return min(1.0, self._file.tell() / self._size_bytes) if self._size_bytes else 0.0

    def close(self) -> None:
        self._unpacked.close()
        self._file.close()

    def _start(self, data: bytes) -> bytes:
        self._started = True
        for mark, encoding in _WIDE_MARKS.items():
            if data.startswith(mark):
                self._decoder = codecs.getincrementaldecoder(encoding)()
                return data
        if data.startswith(b"PAR1"):
            raise ConnectorError(f"{self._path} is not text: read it with Parquet(YourType)")
        if data.startswith(_NOT_TEXT) or b"\0" in data[:2]:
            raise ConnectorError(
                f"{self._path} is not text, or is UTF-16 with no byte-order mark: "
                "save it as UTF-8 text, plain or gzipped"
            )
        return data.removeprefix(codecs.BOM_UTF8)
