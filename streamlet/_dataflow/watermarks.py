"""A source's event time, from that of its splits. No I/O.

The coordinator works this out, and has every worker pass it on in line with its records. A worker
reports a split's watermark only after emitting what came before it, so none is overtaken.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from streamlet._api.times import BEFORE_TIME, END_OF_TIME
from streamlet._dataflow.elements import Watermark


def period_s(workers: int, splits: int = 0) -> float:
    """How often time moves. A move looks at each split, and sends between every two workers."""
    return max(0.025, 0.004 * workers, 0.00005 * splits)


@dataclass(slots=True)
class SourceTime:
    source: str
    watermark: Watermark
    held_by: str | None = None
    newest: int = BEFORE_TIME

    def advance(self, holding: Mapping[str, int], newest: int, clock: int) -> None:
        """Follow the slowest split that holds time back.

        When none does, time rests at the newest watermark seen, so that it does not matter in
        which order the splits fell idle; or at `clock`, for a source that follows it.
        """
        self.newest = max(self.newest, newest)
        self.held_by = min(holding, key=holding.__getitem__, default=None)
        time = max(self.newest, clock) if self.held_by is None else holding[self.held_by]
        active = frozenset([self.source] if holding else [])
        self.watermark = Watermark(max(self.watermark.time, time), active)


def slowest_elsewhere(
    slowest: Mapping[tuple[str, int], int], source: str, workers: int
) -> list[int]:
    """For each worker of `source`, the lowest of `slowest` at any other source and worker."""
    lowest = sorted(slowest.items(), key=lambda item: item[1])[:2]
    return [
        next((time for place, time in lowest if place != (source, worker)), END_OF_TIME)
        for worker in range(workers)
    ]
