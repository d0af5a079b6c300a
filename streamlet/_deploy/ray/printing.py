"""A worker's standard output, which goes to the coordinator in line with its messages.

Ray would forward it too, but late, with prefixes, and without the lines that repeat.
"""

import codecs
import io
from typing import Any, NamedTuple, TextIO

from streamlet._api.console import write_out
from streamlet._deploy.links import Outbox


class Printed(NamedTuple):
    text: str

    def replay(self) -> None:
        write_out(self.text)


def printing_to(outbox: Outbox) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(_Pipe(outbox)), "utf-8", line_buffering=True)


class _Pipe(io.RawIOBase):
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._outbox.await_room()
        self._outbox.send(Printed(self._decoder.decode(bytes(data))))
        return len(data)
