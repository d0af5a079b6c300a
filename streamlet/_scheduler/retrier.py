"""Calls a store or a source again while its errors may pass."""

from collections.abc import Callable
from typing import TypeVar

from streamlet._api.errors import InvalidJob, JobFailed, Restartable, describe, log
from streamlet._api.failures import backoff_s
from streamlet._scheduler.tasks import Host, Task, Threads, result_of, sleep

R = TypeVar("R")

WARN_EVERY_S = 30.0


class Retrier:
    """One for each thing that is called. Its owner shows `holdup` in the status."""

    def __init__(
        self, host: Host, threads: Threads, trouble: str, is_transient: Callable[[Exception], bool]
    ) -> None:
        """`trouble` begins each message, as in `source "x" cannot list its splits`."""
        self.holdup: str | None = None
        """The last error, for as long as a call is being retried."""
        self._host = host
        self._threads = threads
        self._trouble = trouble
        self._is_transient = is_transient
        self._quiet_until = -WARN_EVERY_S

    def persist(self, function: Callable[[], R], patience_s: float) -> Task[R]:
        """Run a blocking function on a thread until it returns. Too late, raise `Restartable`."""
        deadline, attempt = self._host.now() + patience_s, 0
        try:
            while True:
                try:
                    return (yield from result_of(self._threads.call(function)))
                except Exception as error:
                    if isinstance(error, JobFailed | InvalidJob) or not self._is_transient(error):
                        raise
                    self.holdup, attempt = f"{self._trouble}: {describe(error)}", attempt + 1
                    if self._host.now() >= deadline:
                        raise Restartable(self.holdup) from error
                self._warn(f"{self.holdup}; trying again")
                yield from sleep(self._host, backoff_s(attempt, self._host.random.random(), 2.0))
        finally:
            self.holdup = None

    def try_once(self, function: Callable[[], R]) -> Task[R | None]:
        """For housekeeping that the job can do without."""
        try:
            return (yield from result_of(self._threads.call(function)))
        except Exception as error:
            self._warn(f"{self._trouble}: {describe(error)}")
            return None

    def _warn(self, message: str) -> None:
        if self._host.now() >= self._quiet_until:
            self._quiet_until = self._host.now() + WARN_EVERY_S
            log.warning("%s", message)
