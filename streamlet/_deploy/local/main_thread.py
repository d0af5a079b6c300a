"""Keeps the caller's thread for user code, and turns signals into stops.

An inline worker runs where the job file was imported, as it would in a worker process, because
objects such as an sqlite3 connection insist on that. The coordinator has a thread of its own, so
it can time out, and stop, a worker that hangs.
"""

import ctypes
import faulthandler
import logging
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

from streamlet._api.errors import NOT_USER_CODE
from streamlet._api.options import Options
from streamlet._deploy.local import sentinel
from streamlet._deploy.watchdog import dumping_stacks
from streamlet._scheduler.tasks import Abandoned

log = logging.getLogger("streamlet")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
INTERRUPT = signal.SIGURG
"""Ignored by default, so one that arrives late does no harm."""
LAST_WAIT_S = 2.0


def ignore(*_: object) -> None:
    """A signal handler. Unlike SIG_IGN, programs that user code starts do not inherit it."""


def _before_fork() -> None:
    _fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork.mask)


def _in_forked_child() -> None:
    """A signal for a child of user code, such as a pool's, must end that child and not the job."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is ignore:
            signal.signal(number, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
    _after_fork()


_fork = threading.local()
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child
)


class MainThread:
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
            threading.Thread(target=work, name="streamlet-worker", daemon=True).start()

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
        arguments = (coordinate, outcome, served)
        with self._handling_signals(on_signal):
            threading.Thread(
                target=self._coordinate, args=arguments, name="streamlet-coordinator", daemon=True
            ).start()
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

    @contextmanager
    def _handling_signals(self, on_signal: Callable[[], None]) -> Iterator[None]:
        """Through a socket, since a Python handler would wait for native code to return."""
        reader, writer = socket.socketpair()

        def listen() -> None:
            # A sentinel reads each signal first, and sends it back.
            while True:
                source = writer if guard and guard.poll() is None else reader
                with suppress(BlockingIOError):
                    if select.select([source], [], [], LAST_WAIT_S)[0]:
                        if not (number := source.recv(1)):
                            return
                        if number[0] in STOP_SIGNALS:
                            on_signal()

        writer.setblocking(False)
        with ExitStack() as stack:
            stack.enter_context(reader)
            stack.enter_context(writer)
            listener = threading.Thread(target=listen, name="streamlet-signals", daemon=True)
            guard = None
            if self._guard:
                with suppress(OSError):  # The job can do without, where no process may be started.
                    guard = stack.enter_context(_sentinel(reader, self._guard))
            listener.start()
            stack.callback(listener.join)
            stack.callback(reader.shutdown, socket.SHUT_RDWR)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
            handlers = dict.fromkeys(STOP_SIGNALS, ignore) | {INTERRUPT: self._on_interrupt}
            for number, handler in handlers.items():
                stack.callback(
                    signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL
                )
            yield


@contextmanager
def _sentinel(signals: socket.socket, options: Options) -> Iterator[subprocess.Popen[bytes]]:
    """Start the process that ends this one if a call holds the interpreter for too long."""
    with ExitStack() as stack:
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
            stack.callback(faulthandler.disable)
        kill_with = signal.SIGKILL
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            # A container's first process ignores its child's SIGKILL. With C's `_exit` as the
            # handler, no interpreter is needed, and the signal's number is the exit code: 1.
            libc, kill_with = ctypes.CDLL(None), signal.SIGHUP
            libc.signal(kill_with, libc._exit)
            stack.callback(signal.signal, kill_with, signal.SIG_DFL)
        dumps_in, dumps_out = map(stack.enter_context, socket.socketpair())
        inherited = (dumps_in.fileno(), signals.fileno())
        timeouts_s = (options.stop_timeout_s, options.checkpoint_timeout_s)
        arguments = (sentinel.__file__, *inherited, int(kill_with), *timeouts_s, *NOT_USER_CODE)
        # It inherits the mask, and so outlasts a signal that is sent to every process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=inherited,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        dumps_in.close()
        stack.callback(process.wait)
        stack.callback(process.kill)
        stack.enter_context(dumping_stacks(dumps_out.fileno()))
        yield process
