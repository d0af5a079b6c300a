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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from streamlet._api.errors import NOT_USER_CODE
from streamlet._api.options import Options
from streamlet._deploy.local import sentinel
from streamlet._deploy.local.sentinel import DUMP_EVERY_S, RESUMED
from streamlet._deploy.local.sockets import socket_pair
from streamlet._scheduler.real import in_background

PUT_OFF_EVERY_S = 0.25


@contextmanager
def dumping_stacks(descriptor: int) -> Iterator[None]:
    """Have `faulthandler` dump every stack for as long as one call holds the interpreter."""
    ended = threading.Event()

    def keep_putting_off() -> None:
        put_off_at = time.monotonic()
        while True:
            faulthandler.dump_traceback_later(DUMP_EVERY_S, repeat=True, file=descriptor)
            if time.monotonic() >= put_off_at + DUMP_EVERY_S - PUT_OFF_EVERY_S:
                with suppress(OSError):
                    os.write(descriptor, RESUMED)
            put_off_at = time.monotonic()
            if ended.wait(PUT_OFF_EVERY_S):
                return faulthandler.cancel_dump_traceback_later()

    thread = in_background(keep_putting_off)
    try:
        yield
    finally:
        ended.set()
        thread.join()


# A forked child has no copy of faulthandler's thread, and at its exit would wait for one for ever.
os.register_at_fork(before=faulthandler.cancel_dump_traceback_later)


@contextmanager
def sentinel_process(signals: socket.socket, options: Options) -> Iterator[subprocess.Popen[bytes]]:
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
        dumps_in, dumps_out = map(stack.enter_context, socket_pair())
        inherited = (dumps_in.fileno(), signals.fileno())
        timeouts_s = (options.stop_timeout_s, options.checkpoint_timeout_s)
        arguments = (sentinel.__file__, *inherited, int(kill_with), *timeouts_s, *NOT_USER_CODE)
        # It inherits the mask, and so outlasts a signal that is sent to every process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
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
