"""Takes statuses from the coordinator, and shows them on a thread that is free to block."""

import threading
import time
from collections.abc import Callable
from typing import Self

from streamlet._api.errors import describe, log, report
from streamlet._store.status import Status
from streamlet._watch import formatting

LOG_EVERY_S = 10.0
LAST_SHOWING_S = 3.0


class Board:
    """Holds only the newest status, so a viewer that is slow skips some."""

    def __init__(self) -> None:
        self.viewers: list[Callable[[Status], None]] = []
        self._status: Status | None = None
        self._is_closed = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamlet-watch", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._changed.set()
        self._thread.join(LAST_SHOWING_S)

    def post(self, status: Status) -> None:
        self._status = status
        self._changed.set()

    def _run(self) -> None:
        shown, is_last = None, False
        while not is_last:
            self._changed.wait()
            self._changed.clear()
            is_last, status = self._is_closed, self._status
            if status and status is not shown:
                self._show(shown := status)

    def _show(self, status: Status) -> None:
        for viewer in list(self.viewers):
            try:
                viewer(status)
            except Exception as error:
                self.viewers.remove(viewer)
                log.warning("the job goes on, but its progress is not shown: %s", describe(error))


class ProgressLog:
    """Logs a line every so often, and one with the totals at the end."""

    def __init__(self) -> None:
        self._due_at = time.monotonic() + LOG_EVERY_S / 2

    def show(self, status: Status) -> None:
        totals = formatting.totals_of(status)
        # At the end the error, if there is one, follows with the holdups that matter.
        holdups = [] if status.has_ended else status.holdups
        if totals.records_in if status.has_ended else time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + LOG_EVERY_S
            label = "totals" if status.has_ended else status.phase
            line = f"{label}: {formatting.progress_line(status)}"
            progress = {"phase": status.phase, **totals._asdict(), "holdups": holdups}
            details = (f"held up: {holdup}".replace("\n", "\n  ") for holdup in holdups)
            log.info("%s", report(line, *details), extra={"streamlet": {"progress": progress}})
