"""Lets a watching source forget old files, and still tell them from new ones.

A checkpoint has positions for the newest files, and one `Horizon` for all that came before. A file
may still turn up behind the horizon: a folder is moved in, or S3 dates a slow upload by its start.
So the coordinator keeps a hash of each forgotten file in memory, and reads any other. After a
restart it has only the horizon's counts to go by.
"""

import time
from collections.abc import Iterable, Mapping

from streamlet_files._folders.storage import Status
from streamlet_files._source.position import Horizon

_HOUR_S = 3600
_HOUR_NS = _HOUR_S * 10**9

Files = Mapping[str, Status]
Arrival = tuple[int, str]
"""Orders files by time, and then by name."""


class ForgottenFiles:
    """Made afresh at each start. Its first `recall` must be of a listing that is not empty."""

    def __init__(self) -> None:
        self.is_restored = False
        self._listed_at: dict[int, float] = {}

    def recall(self, unknown: Files, horizon: Horizon | None) -> Files:
        """Those of the listed files without a position that were read, and then forgotten."""
        if not self.is_restored and horizon:
            self.add((path, unknown[path].stamp) for path in _behind(unknown, horizon.last))
        self.is_restored = True
        found = {path: s for path, s in unknown.items() if hash((path, s.stamp)) in self._listed_at}
        self.add((path, status.stamp) for path, status in found.items())
        # A file that is gone keeps its hash for a while, as its folder may only be unmounted.
        gone_since = time.monotonic() - _HOUR_S
        self._listed_at = {file: at for file, at in self._listed_at.items() if at > gone_since}
        return found

    def add(self, stamps: Iterable[tuple[str, str]]) -> None:
        self._listed_at |= dict.fromkeys(map(hash, stamps), time.monotonic())


def horizon_at(last: Arrival, forgotten: Files) -> Horizon:
    """The last hour has its own count, so that old files which expire do not hide a stray."""
    times = [forgotten[path].arrived_ns for path in _behind(forgotten, last)]
    return Horizon(last, (sum(at > last[0] - _HOUR_NS for at in times), len(times)))


def strays(unknown: Files, horizon: Horizon) -> int:
    """How many files have turned up behind the horizon since it was stored, at the least."""
    counts = zip(horizon_at(horizon.last, unknown).counts, horizon.counts, strict=True)
    return max(0, *(now - then for now, then in counts))


def _behind(files: Files, last: Arrival) -> list[str]:
    return [path for path, status in files.items() if (status.arrived_ns, path) <= last]
