"""Turns SIGINT and SIGTERM into calls, whatever the main thread is doing."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from streamlet._api.options import Options
from streamlet._deploy.local.sentinel import readable
from streamlet._deploy.local.sockets import socket_pair
from streamlet._deploy.local.stack_dumps import sentinel_process
from streamlet._scheduler.real import in_background
from streamlet._scheduler.tasks import never

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
CHECK_SENTINEL_EVERY_S = 2.0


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


@contextmanager
def handled(number: int, handler: Callable[..., None]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if before is None else before)


@contextmanager
def stop_signals(on_signal: Callable[[], None], guard: Options | None) -> Iterator[None]:
    """Through a socket, since a Python handler would wait for native code to return.

    Python writes each signal's number to `writer`. With `guard`, a sentinel reads it from `reader`
    and sends it back, so we listen at `writer`. With none, we listen at `reader` ourselves.
    """
    reader, writer = socket_pair()
    writer.setblocking(False)
    has_sentinel: Callable[[], bool] = never

    def listen() -> None:
        while True:
            end = writer if has_sentinel() else reader
            if readable(CHECK_SENTINEL_EVERY_S, end.fileno()):
                if not (number := end.recv(1)):
                    return
                if number[0] in STOP_SIGNALS:
                    on_signal()

    with reader, writer, ExitStack() as stack:
        if guard:
            with suppress(OSError):  # The job can do without, where no process may be started.
                has_sentinel = stack.enter_context(sentinel_process(reader, guard))
        stack.callback(in_background(listen).join)
        stack.callback(reader.shutdown, socket.SHUT_RDWR)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in STOP_SIGNALS:
            stack.enter_context(handled(number, ignore))
        yield
