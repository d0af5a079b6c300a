"""Watches, from outside, a process whose interpreter may be held by native code.

While one call holds the interpreter, no other thread of its process runs: nothing reports, and
nothing hears a signal. But `faulthandler` needs no interpreter, so when the process's heartbeat
stops, we ask it for a dump of its stacks. The coordinator does that for a worker. Where those two
share a process, this file runs as a second one, and so it imports only what starts quickly.
"""

import os
import re
import select
import signal
import sys
import time
from contextlib import suppress

HEARTBEAT = b"\0"
HEARTBEAT_EVERY_S = 0.5
MISSED_BEATS = 4
DUMP_SIGNAL = signal.SIGTTIN
"""A dump can crash threads that are running, as they are when a paused process wakes and gets the
signal. The kernel discards this one then."""
WARN_AFTER_S = 4.0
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
    """The reading end of a process's socket, which brings its heartbeats and its dumps."""

    def __init__(self, descriptor: int, pid: int, not_user_code: tuple[str, ...]) -> None:
        self.held_s = 0.0
        """Counted in dumps and not by the clock, since a process that is paused writes none."""
        self.place = ""
        """Such as `, at job.py:12`: where the newest dump has the user's code."""
        self._descriptor = descriptor
        self._pid = pid
        self._not_user_code = not_user_code
        self._missed: int | None = None

    def watch(self, *others: int) -> bool:
        """Wait for up to one heartbeat, or for `others`. False once it has closed its end."""
        ready = readable(HEARTBEAT_EVERY_S, self._descriptor, *others)
        if self._descriptor in ready:
            return self._read()
        # Before its first heartbeat it has no handler, and the signal would stop it.
        if not ready and self._missed is not None:
            self._missed += 1
            if self._missed % MISSED_BEATS == 0:
                os.kill(self._pid, DUMP_SIGNAL)
        return True

    def _read(self) -> bool:
        data = os.read(self._descriptor, _READ_BYTES)
        # A dump is written a few bytes at a time.
        while data[-1:] not in (b"", HEARTBEAT) and readable(_DUMP_TAKES_S, self._descriptor):
            if not (more := os.read(self._descriptor, _READ_BYTES)):
                break
            data += more
        dump = data.rpartition(HEARTBEAT)[2].decode(errors="replace")
        if "Fatal Python error" in dump:
            dump = dump.rpartition("Current thread")[2]
        if data:
            self._missed = 0
            self.held_s = self.held_s + MISSED_BEATS * HEARTBEAT_EVERY_S if dump else 0.0
            mine = (f for f in _FRAME.findall(dump) if not f[0].startswith(self._not_user_code))
            self.place = next((f", at {file}:{line}" for file, line in mine), "")
        return bool(data)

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
    dumps = StackDumps(dumps_in, parent, tuple(sys.argv[7:]))
    stop_by, has_warned = None, False
    while dumps.watch(signals):
        if dumps.held_s >= WARN_AFTER_S and not has_warned:
            print(f"warning: {dumps.holdup()}", file=sys.stderr, flush=True)
        has_warned = dumps.held_s >= WARN_AFTER_S
        if readable(0, signals):
            if not (number := os.read(signals, 1)):
                return
            os.write(signals, number)
            if number[0] in (signal.SIGINT, signal.SIGTERM):  # The second one ends the wait.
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
