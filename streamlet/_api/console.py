"""The sink behind `print()` and `discard()`."""

import sys
from collections.abc import Sequence

from streamlet._api.failures import blame_format
from streamlet._api.sinks import Receipt, Sink, SinkContext, Writer


class Console(Sink[object], Writer[object]):
    def __init__(self, *, silent: bool) -> None:
        self._silent = silent

    def open(self, context: SinkContext) -> Writer[object]:
        return self

    def write(self, records: Sequence[object], receipt: Receipt) -> None:
        if self._silent:
            receipt.delivered(len(records))
            return
        lines = []
        for index, record in enumerate(records):
            try:
                lines.append(f"{record}\n")
            except Exception as error:
                receipt.failed(index, error, blame_format(error))
        write_out("".join(lines))
        receipt.delivered(len(lines))


def write_out(text: str) -> None:
    """Print text, escaping what the locale's encoding lacks, as Python does on standard error."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
