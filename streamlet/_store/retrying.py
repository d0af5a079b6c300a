"""Calls to the checkpoint store, off the caller's thread and with patience."""

import logging
from collections.abc import Callable
from typing import TypeVar

from streamlet._api.errors import InvalidJob, JobFailed, Restartable, as_job_failure, describe
from streamlet._api.stores import Store
from streamlet._scheduler.tasks import Host, Task, persist, result_of

log = logging.getLogger("streamlet")
R = TypeVar("R")

WARN_EVERY_S = 30.0


class StoreCalls:
    def __init__(self, host: Host, store: Store, patience_s: float) -> None:
        self.store = store
        self.holdup: str | None = None
        self._host = host
        self._threads = host.threads()
        self._patience_s = patience_s
        self._subject = f"the checkpoint store {store.location}"
        self._quiet_until = -WARN_EVERY_S

    def call(self, function: Callable[[], R], patience_s: float | None = None) -> Task[R]:
        """An error that may pass is a warning, and the call is made again."""
        deadline = self._host.now() + (self._patience_s if patience_s is None else patience_s)

        def may_retry(error: Exception) -> bool:
            if isinstance(error, JobFailed | InvalidJob) or not self.store.is_transient(error):
                return False
            self.holdup = f"{self._subject} is failing: {describe(error)}"
            if self._host.now() >= deadline:
                raise Restartable(self.holdup) from error
            self._warn(f"{self.holdup}; trying again")
            return True

        try:
            return (yield from persist(self._host, self._threads, function, may_retry, 2.0))
        except InvalidJob:
            raise
        except Exception as error:
            raise as_job_failure(error, f"{self._subject} failed") from error
        finally:
            self.holdup = None

    def try_once(self, function: Callable[[], R]) -> Task[R | None]:
        """For housekeeping that the job can do without."""
        try:
            return (yield from result_of(self._threads.call(function)))
        except Exception as error:
            self._warn(f"{self._subject} is failing: {describe(error)}")
            return None

    def _warn(self, message: str) -> None:
        if self._host.now() >= self._quiet_until:
            self._quiet_until = self._host.now() + WARN_EVERY_S
            log.warning("%s", message)
