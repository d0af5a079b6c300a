"""The watched process's side of `sentinel.py`, which says what all of this is for."""

import ctypes
import faulthandler
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from streamlet._api.errors import NOT_USER_CODE
from streamlet._api.options import Options
from streamlet._deploy.local import sentinel
from streamlet._deploy.local.sentinel import DUMP_SIGNAL, HEARTBEAT, HEARTBEAT_EVERY_S, readable
from streamlet._deploy.local.sockets import socket_pair
from streamlet._scheduler.real import in_background

_IN_THE_BACKGROUND = 'trap "" INT TERM; "$@" &'
"""The shell exits at once, so a job that waits for all its own children does not wait for this."""


@contextmanager
def dumping_stacks(descriptor: int) -> Iterator[None]:
    """Write a heartbeat, and every stack whenever a signal asks for that."""
    ended = threading.Event()

    def beat() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [DUMP_SIGNAL])
        with suppress(OSError):
            while not ended.wait(HEARTBEAT_EVERY_S):
                os.write(descriptor, HEARTBEAT)

    # Only that thread takes the signal, so that it interrupts none of the user's system calls.
    signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_SIGNAL])
    faulthandler.register(DUMP_SIGNAL, descriptor)
    os.write(descriptor, HEARTBEAT)
    thread = in_background(beat)
    try:
        yield
    finally:
        ended.set()
        thread.join()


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
