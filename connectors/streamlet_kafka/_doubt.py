"""One reply never stops a job that was working: a broker that has just started may be wrong."""

import time

from streamlet import TransientError

CONFIRM_S = 2.0


class Doubt:
    """About one piece of bad news, which is believed once it has lasted for `patience_s`."""

    def __init__(self, patience_s: float = CONFIRM_S) -> None:
        self._patience_s = patience_s
        self._since: float | None = None

    def has_lasted(self) -> bool:
        """Call it each time that the bad news comes."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        return now - self._since >= self._patience_s

    def weigh(self, error: Exception) -> Exception:
        """`error` if it has lasted, and until then one that is retried."""
        if self.has_lasted():
            return error
        return TransientError(f"{error} (not final, as one broker's reply may be wrong)")

    def clear(self) -> None:
        self._since = None
