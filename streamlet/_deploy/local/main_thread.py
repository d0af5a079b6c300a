"""Keeps the caller's thread for user code.

An inline worker runs where the job file was imported, as it would in a worker process, because
objects such as an sqlite3 connection insist on that. The coordinator has a thread of its own, so
it can time out, and stop, a worker that hangs.
"""

import os
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from streamlet._api.errors import log
from streamlet._api.options import Options
from streamlet._deploy.local.signals import handled, stop_signals
from streamlet._scheduler.real import in_background
from streamlet._scheduler.tasks import Abandoned

INTERRUPT = signal.SIGURG
"""Ignored by default, so one that arrives late does no harm."""
LAST_WAIT_S = 2.0


class MainThread:
    """`serve` lasts as long as the submit. Meanwhile the inline cluster calls the other two."""

    def __init__(self, guard: Options | None) -> None:
        """`guard` has the timeouts that a sentinel holds the process to, if user code runs here."""
        self._guard = guard
        self._is_main = threading.current_thread() is threading.main_thread()
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._working = False
        self._interrupting = False

    def submit(self, work: Callable[[], None]) -> None:
        if self._is_main:
            self._work.put(work)
        else:  # Only the main thread can be interrupted, so use one that can be left behind.
            in_background(work)

    def interrupt(self) -> bool:
        """Raise an exception inside the work that is running, if that is possible."""
        if self._is_main:
            self._interrupting = True
            signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)
        return self._is_main

    def serve(self, coordinate: Callable[[], None], on_signal: Callable[[], None]) -> None:
        """Run `coordinate` on another thread, and what it submits on this one, until it ends."""
        if not self._is_main:
            coordinate()
            return
        outcome: Future[None] = Future()
        served = threading.Event()
        with stop_signals(on_signal, self._guard), handled(INTERRUPT, self._on_interrupt):
            in_background(self._coordinate, coordinate, outcome, served)
            try:
                while work := self._work.get():
                    self._do(work)
            finally:
                served.set()
        outcome.result()

    def _do(self, work: Callable[[], None]) -> None:
        with suppress(Abandoned):
            try:
                self._working, self._interrupting = True, False
                work()
            finally:
                self._working = False

    def _coordinate(
        self, coordinate: Callable[[], None], outcome: Future[None], served: threading.Event
    ) -> None:
        try:
            coordinate()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)
        self._work.put(None)
        if self._interrupting and not served.wait(LAST_WAIT_S):
            # The main thread is stuck in native code, and nothing else can end the process.
            log.error("%s", outcome.exception() or "a function never returned")
            os._exit(1)

    def _on_interrupt(self, *_: object) -> None:
        if self._working and self._interrupting:
            raise Abandoned
