"""Rates, from one worker's running totals. No I/O."""

from collections import deque

from streamlet._store.status import Counts, StepStatus

WINDOW_S = 5.0
SHORTEST_S = 1.0


class Meter:
    """Takes a `sample` at each report, and keeps the last few seconds of them."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[str, Counts]]] = deque()

    @property
    def heard_at(self) -> float:
        return self._samples[-1][0]

    def sample(self, now: float, counts: dict[str, Counts]) -> None:
        self._samples.append((now, counts))
        while len(self._samples) > 2 and self._samples[1][0] <= now - WINDOW_S:
            self._samples.popleft()

    def add_rates(self, step: StepStatus, now: float) -> None:
        """Add this worker's share. One that has fallen silent is moving nothing."""
        (began_at, firsts), (ended_at, lasts) = self._samples[0], self._samples[-1]
        span_s = ended_at - began_at
        if span_s < SHORTEST_S or now - ended_at > WINDOW_S:
            return
        first, last = firsts[step.name], lasts[step.name]
        step.in_per_s = round(step.in_per_s + (last.records_in - first.records_in) / span_s, 2)
        step.out_per_s = round(step.out_per_s + (last.records_out - first.records_out) / span_s, 2)
        step.busy = max(step.busy, _share(last.busy_s - first.busy_s, span_s))
        step.blocked = max(step.blocked, _share(last.blocked_s - first.blocked_s, span_s))


def _share(part_s: float, span_s: float) -> float:
    return round(min(1.0, part_s / span_s), 3)
