"""Is the run that owns a checkpoint directory alive?"""

import time
from collections.abc import Callable

from streamlet._api.stores import Store
from streamlet._store.checkpoints import read_head
from streamlet._store.status import read_status


class Liveness:
    """Call `look` again and again. Each call blocks, and sets the fields below.

    A lock shows at once that a process is gone, but not every store has one. The heartbeat works
    anywhere, and is timed by our own clock, since the run's may differ.
    """

    def __init__(self, store: Store, now: Callable[[], float] = time.monotonic) -> None:
        self.has_moved = False
        """The heartbeat, or the owner, has changed since the first look."""
        self._store = store
        self._now = now
        self._heartbeat: tuple[str, int] | None = None
        self._moved_at = 0.0

    def look(self) -> "Liveness":
        self.head, _ = read_head(self._store)
        run = self.head.run
        # Before the status is read, so that a run which ends in between is not taken for killed.
        self.is_present = not self.head.released and self._store.is_present(run)
        """False if it gave the directory back or was killed; None if the store has no locks."""
        self.status = read_status(self._store, run)
        heartbeat = (run, self.status.beat if self.status else 0)
        if heartbeat != self._heartbeat:
            self.has_moved = self._heartbeat is not None
            self._heartbeat, self._moved_at = heartbeat, self._now()
        self.silent_s = self._now() - self._moved_at
        self.is_gone = self.is_present is False or self.silent_s >= self._store.silence_s
        return self
