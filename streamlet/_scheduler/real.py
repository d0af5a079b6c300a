"""The real clock and real threads."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from random import Random
from typing import Any, TypeVar

from streamlet._api.handles import in_running_step
from streamlet._scheduler.tasks import Task

R = TypeVar("R")
_Work = tuple[Callable[[], Any], Future[Any]]
LONGEST_WAIT_S = 60.0


def in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    name = f"streamlet-{function.__name__.strip('_')}"
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


class RealHost:
    """A `Host` whose `run` drives one task on the caller's thread, and sleeps while it waits."""

    def __init__(self) -> None:
        self.random = Random()
        self.now = time.monotonic
        self.wall = time.time
        # Unlocking it rings it. A `SimpleQueue` would not do: before Python 3.13, its `get` waits
        # for ever if the thread is held up past the timeout at the wrong moment.
        self._bell = threading.Lock()
        self._bell.acquire()
        self._pools: list[_Pool] = []

    def wake(self) -> None:
        if self._bell.locked():
            with suppress(RuntimeError):  # Another thread has just rung it.
                self._bell.release()

    def threads(self) -> "_Pool":
        self._pools.append(_Pool(self.wake))
        return self._pools[-1]

    def run(self, task: Task[R]) -> R:
        """Drive a task to its end on this thread, then let the host's other threads end."""
        try:
            while True:
                try:
                    wait_s = min(next(task) - self.now(), LONGEST_WAIT_S)
                except StopIteration as finished:
                    return finished.value  # type: ignore[no-any-return]
                self._bell.acquire(timeout=max(wait_s, 0))
        finally:
            for pool in self._pools:
                pool.close()


class _Pool:
    """Grows to as many threads as there are calls at once, which each caller bounds.

    The standard pool would not do: it joins its threads at exit, and a call may hang for good.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._idle: list[queue.SimpleQueue[_Work | None]] = []
        self._closed = False

    def call(self, function: Callable[[], R], /) -> Future[R]:
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            in_background(self._serve, inbox)
        future: Future[R] = Future()
        inbox.put((in_running_step(function), future))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for inbox in self._idle:
                inbox.put(None)
            self._idle.clear()

    def _serve(self, inbox: "queue.SimpleQueue[_Work | None]") -> None:
        while work := inbox.get():
            self._do(inbox, *work)
            del work
            self._wake()

    def _do(
        self,
        inbox: "queue.SimpleQueue[_Work | None]",
        function: Callable[[], Any],
        future: Future[Any],
    ) -> None:
        try:
            result, error = function(), None
        except BaseException as raised:
            # A generator cannot pass StopIteration on, and no caller expects a SystemExit.
            usual = isinstance(raised, Exception) and not isinstance(raised, StopIteration)
            result, error = None, raised if usual else RuntimeError(repr(raised))
        # Idle before the caller hears, so that its next call comes to this thread again.
        with self._lock:
            if self._closed:
                inbox.put(None)
            else:
                self._idle.append(inbox)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
