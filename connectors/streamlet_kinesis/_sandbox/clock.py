"""The stand-in's time, and the rates that are counted by it."""

import time


class OffsetClock:
    """The service's time. It runs with the machine's, at an offset."""

    def __init__(self) -> None:
        self._offset_s = 0.0
        self._stopped_at: float | None = None

    def now(self) -> float:
        """Epoch seconds, in the whole milliseconds that Kinesis keeps."""
        return int(((self._stopped_at or time.time()) + self._offset_s) * 1000) / 1000

    def advance(self, seconds: float) -> None:
        """Let time pass. Going back makes the clients' clocks fast."""
        self._offset_s += seconds

    def stop(self) -> None:
        """From now on, only `advance` moves the time."""
        self._stopped_at = time.time()


class TokenBucket:
    """A token bucket that holds one second's worth, and that a large read can overdraw."""

    def __init__(self, per_s: float) -> None:
        self._per_s = per_s
        self._tokens = per_s
        self._at = 0.0

    def allows(self, now: float) -> bool:
        self._tokens = min(self._per_s, self._tokens + max(0, now - self._at) * self._per_s)
        self._at = now
        return self._tokens >= 1

    def spend(self, amount: float) -> None:
        self._tokens -= amount
