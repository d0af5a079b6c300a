"""Where the "streamlet" logger writes: the command decides, and `job.run()` lets its caller."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from streamlet._api.errors import log


class _Stderr(logging.Handler):
    def __init__(self, *, as_json: bool = False, level: int = logging.NOTSET) -> None:
        super().__init__(level)
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self._line(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def _line(self, record: logging.LogRecord) -> str:
        time, message = datetime.fromtimestamp(record.created, UTC), self.format(record)
        if not self.as_json:
            return f"{time:%F %TZ} {record.levelname:<7} {message}"
        fields = {
            "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        return json.dumps(fields | getattr(record, "streamlet", {}))


def take_over(*, as_json: bool) -> None:
    """For the command: write every line to stderr, once, whatever else is set up."""
    others = [handler for handler in log.handlers if not isinstance(handler, _Stderr)]
    log.handlers, log.propagate = [_Stderr(as_json=as_json), *others], False
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    logging.lastResort = _Stderr(as_json=as_json, level=logging.WARNING)


@contextmanager
def kept() -> Iterator[None]:
    """Around the import of a job file: undo what its logging setup does to our own lines."""
    handlers, propagate, level = list(log.handlers), log.propagate, log.getEffectiveLevel()
    try:
        yield
    finally:
        log.handlers, log.propagate = list(dict.fromkeys(handlers + log.handlers)), propagate
        log.setLevel(min(log.level or level, level))
        # `dictConfig` and `fileConfig` disable every logger that they do not name.
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] == log.name:
                logging.getLogger(name).disabled = False


@contextmanager
def by_default() -> Iterator[None]:
    """For `job.run()`: write to stderr while it runs, unless the caller has set logging up."""
    with ExitStack() as undo:
        if not log.hasHandlers():
            handler = _Stderr()
            log.addHandler(handler)
            undo.callback(log.removeHandler, handler)
            undo.callback(log.setLevel, log.level)
            log.setLevel(log.level or logging.INFO)
        yield


def own_format() -> str | None:
    """`text` or `json`; None where the caller's own handlers get the lines."""
    formats = ("json" if h.as_json else "text" for h in log.handlers if isinstance(h, _Stderr))
    return next(formats, None)
