"""Watches, from outside, a process whose interpreter may be held by native code.

While one call holds the interpreter, no other thread of its process runs: nothing reports, and
nothing hears a signal. Only `faulthandler`'s own thread does, and it dumps the stacks to a socket
now and then. A worker's socket is read by the coordinator. Where those two share a process, this
file runs as a second one, and so it imports only what starts quickly.
"""

import os
import re
import select
import sys
import time
from contextlib import suppress

DUMP_EVERY_S = 2.0
RESUMED = b"resumed\n"
"""Written to the socket once the interpreter is free again."""
MIN_PATIENCE_S = 10.0
_FRAME = re.compile(r'  File "(.*)", line (\d+) in ')
_READ_BYTES = 2**16
_DUMP_TAKES_S = 0.1


def readable(timeout_s: float, *descriptors: int) -> list[int]:
    """With `poll`, since `select` refuses a descriptor past 1,023."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(timeout_s * 1000)]


class StackDumps:
    """The reading end of the socket."""

    def __init__(self, descriptor: int, not_user_code: tuple[str, ...]) -> None:
        self.held_s = 0.0
        """Counted in dumps and not by the clock, since a process that is paused writes none."""
        self.place = ""
        """Such as `, at job.py:12`: where the newest dump has the user's code."""
        self._descriptor = descriptor
        self._not_user_code = not_user_code

    def read(self) -> bool:
        """Wait for a dump, or for word that the process has resumed. False at the socket's end."""
        data = os.read(self._descriptor, _READ_BYTES)
        if not data:
            return False
        # A dump is written a few bytes at a time.
        while readable(_DUMP_TAKES_S, self._descriptor):
            if not (more := os.read(self._descriptor, _READ_BYTES)):
                break
            data += more
        _, resumed, dump = data.rpartition(RESUMED)
        self.held_s = (0 if resumed else self.held_s) + DUMP_EVERY_S * dump.count(b"Timeout (")
        frames = _FRAME.findall(dump.decode(errors="replace").rpartition("Current thread")[2])
        mine = (frame for frame in frames if not frame[0].startswith(self._not_user_code))
        self.place = next((f", at {file}:{line}" for file, line in mine), "")
        return True

    def holdup(self) -> str:
        return f"a call has held the interpreter for {self.held_s:g}s{self.place}"


def _watch(
    dumps_in: int,
    signals: int,
    parent: int,
    kill_with: int,
    stop_timeout_s: float,
    patience_s: float,
) -> None:
    """Pass the parent's signals back to it, and end it if it is held when it has to act."""
    dumps = StackDumps(dumps_in, tuple(sys.argv[7:]))
    stop_by = None
    while True:
        os.kill(parent, 0)  # Raises once it is gone, though a child of its may hold our sockets.
        ready = readable(DUMP_EVERY_S / 4, dumps_in, signals)
        if dumps_in in ready and not dumps.read():
            return
        if dumps_in in ready and dumps.held_s == 2 * DUMP_EVERY_S:
            print(f"warning: {dumps.holdup()}", file=sys.stderr, flush=True)
        if signals in ready:
            if not (number := os.read(signals, 1)):
                return
            os.write(signals, number)
            if number in (b"\x02", b"\x0f"):  # SIGINT and SIGTERM. The second one ends the wait.
                stop_by = time.monotonic() + (stop_timeout_s if stop_by is None else 0)
        must_stop = stop_by is not None and time.monotonic() >= stop_by
        if dumps.held_s and (must_stop or dumps.held_s >= max(patience_s, MIN_PATIENCE_S)):
            why = "stopped without a last checkpoint" if must_stop else "no checkpoint can complete"
            print(
                f"error: {why}: {dumps.holdup()}",
                "bound that call, or use --parallelism 2, whose workers can be replaced",
                "nothing is lost: the job resumes from its last checkpoint",
                sep="\n  ",
                file=sys.stderr,
                flush=True,
            )
            os.kill(parent, kill_with)
            return


if __name__ == "__main__":
    with suppress(ProcessLookupError, ConnectionError):
        _watch(*map(int, sys.argv[1:5]), *map(float, sys.argv[5:7]))
