"""One answer shared by the readers of many shards, as control calls have low rate limits."""

import random
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from streamlet_kinesis._aws.errors import Unavailable

T = TypeVar("T")

_RETRY_AFTER_S = (5.0, 15.0)


class TtlCache(Generic[T]):
    """Calls `fetch` when its value is older than the caller allows, one thread at a time."""

    def __init__(self, fetch: Callable[[], T]) -> None:
        self._fetch = fetch
        self._lock = threading.RLock()
        self._latest: tuple[float, T] | None = None
        self._retry_at_s = 0.0

    @property
    def last(self) -> T | None:
        return self._latest[1] if self._latest else None

    def get(self, *, max_age_s: float) -> T:
        oldest_s = time.monotonic() - max_age_s
        with self._lock:
            if self._latest is None or self._latest[0] < oldest_s:
                self._latest = (time.monotonic(), self._fetch())
            return self._latest[1]

    def get_or_last(self, *, max_age_s: float) -> T:
        """Like `get`, but a passing error gives the last value, and no fetch for some seconds."""
        with self._lock:
            if self._latest is None:
                return self.get(max_age_s=max_age_s)
            if time.monotonic() >= self._retry_at_s:
                try:
                    return self.get(max_age_s=max_age_s)
                except Unavailable:
                    self._retry_at_s = time.monotonic() + random.uniform(*_RETRY_AFTER_S)
            return self._latest[1]
