"""The watched process's side of `sentinel.py`, which says what all of this is for."""

import ctypes
import faulthandler
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from streamlet._api.errors import NOT_USER_CODE
from streamlet._api.options import Options
from streamlet._deploy.local import sentinel
from streamlet._deploy.local.sentinel import DUMP_EVERY_S, RESUMED, readable
from streamlet._deploy.local.sockets import socket_pair
from streamlet._scheduler.real import in_background

PUT_OFF_EVERY_S = 0.25
_IN_THE_BACKGROUND = 'trap "" INT TERM; "$@" &'
"""The shell exits at once, so a job that waits for all its own children does not wait for this."""
_dump_to: list[int] = []


def _put_dump_off() -> None:
    for descriptor in _dump_to:
        faulthandler.dump_traceback_later(DUMP_EVERY_S, repeat=True, file=descriptor)


def _cancel_dump() -> None:
    if _dump_to:
        faulthandler.cancel_dump_traceback_later()


# A forked child has no copy of faulthandler's thread, and at its exit would wait for one for ever.
os.register_at_fork(
    before=_cancel_dump, after_in_parent=_put_dump_off, after_in_child=_dump_to.clear
)


@contextmanager
def dumping_stacks(descriptor: int) -> Iterator[None]:
    """Have `faulthandler` dump every stack for as long as one call holds the interpreter."""
    ended = threading.Event()

    def keep_putting_off() -> None:
        put_off_at = time.monotonic()
        while not ended.wait(PUT_OFF_EVERY_S):
            _put_dump_off()
            # If this thread was kept waiting that long, a dump may have been written.
            if time.monotonic() >= put_off_at + DUMP_EVERY_S - PUT_OFF_EVERY_S:
                with suppress(OSError):
                    os.write(descriptor, RESUMED)
            put_off_at = time.monotonic()

    _dump_to.append(descriptor)
    _put_dump_off()
    thread = in_background(keep_putting_off)
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _cancel_dump()
        _dump_to.clear()


@contextmanager
def sentinel_process(signals: socket.socket, options: Options) -> Iterator[Callable[[], bool]]:
    """Start the process that ends this one if it is held too long. Yield a test that it lives."""
    with ExitStack() as stack:
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
        kill_with = signal.SIGKILL
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            # A container's first process ignores a SIGKILL from inside. With C's `_exit` as the
            # handler, no interpreter is needed, and the signal's number is the exit code: 1.
            libc, kill_with = ctypes.CDLL(None), signal.SIGHUP
            libc.signal(kill_with, libc._exit)
            stack.callback(signal.signal, kill_with, signal.SIG_DFL)
        dumps_in, dumps_out = map(stack.enter_context, socket_pair())
        inherited = (dumps_in.fileno(), signals.fileno())
        timeouts_s = (options.stop_timeout_s, options.checkpoint_timeout_s)
        arguments = (*inherited, os.getpid(), int(kill_with), *timeouts_s, *NOT_USER_CODE)
        command = (sys.executable, "-I", "-S", sentinel.__file__, *map(str, arguments))
        shell = ("/bin/sh", "-c", _IN_THE_BACKGROUND, "sh", *command)
        subprocess.run(shell, stdout=subprocess.DEVNULL, pass_fds=inherited, check=False)
        dumps_in.close()
        stack.enter_context(dumping_stacks(dumps_out.fileno()))
        yield lambda: not readable(0, dumps_out.fileno())  # It never writes, so that means the end.
