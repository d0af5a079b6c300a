"""Calls to the checkpoint store, made again while its errors may pass."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from streamlet._api.errors import InvalidJob, as_job_failure
from streamlet._api.stores import Store
from streamlet._scheduler.real import RealHost
from streamlet._scheduler.retrier import Retrier
from streamlet._scheduler.tasks import Host, Task

R = TypeVar("R")

FIRST_CONTACT_S = 15.0
"""How long a command, or a job that was just submitted, tries to reach a store or a source."""


class StoreCalls(Retrier):
    """A task uses the store only through `call` and `try_once`, since a store blocks."""

    def __init__(self, host: Host, store: Store, patience_s: float) -> None:
        self.store = store
        self._patience_s = patience_s
        self._subject = f"the checkpoint store {store.location}"
        super().__init__(host, host.threads(), f"{self._subject} is failing", store.is_transient)

    def call(self, function: Callable[[], R], patience_s: float | None = None) -> Task[R]:
        try:
            return (yield from self.persist(function, patience_s or self._patience_s))
        except InvalidJob:
            raise
        except Exception as error:
            raise as_job_failure(error, f"{self._subject} failed") from error


class BlockingStore:
    """Stands in for a store in a command, which has no tasks: each method waits for a `call`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        return partial(self._call, member) if callable(member) else member

    def _call(self, method: Callable[..., R], *arguments: Any) -> R:
        calls = StoreCalls(host := RealHost(), self._store, FIRST_CONTACT_S)
        return host.run(calls.call(partial(method, *arguments)))
