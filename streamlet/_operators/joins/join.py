"""`join`: by interval, by window, or at any time."""

from collections.abc import Sequence
from typing import Any

from streamlet._api.steps import JOIN_SIDES, JoinStep
from streamlet._api.times import BEFORE_TIME, END_OF_TIME
from streamlet._dataflow.elements import MAX_BATCH_RECORDS
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment
from streamlet._state.copies import detached
from streamlet._state.timers import CLOCK, EVENT, NEVER, Kind

_PORTS = 0, 1


class Join(KeyedOperator):
    """Pairs each record with those that wait on the other side, and then lets it wait too.

    It waits until the last time at which a match may lie. A key has one timer, for the first of
    its records to reach that.
    """

    def __init__(self, step: JoinStep, env: Environment) -> None:
        super().__init__(step, env)
        self._window = step.window
        self._is_bounded = bool(step.within or step.window)
        keep = step.keep_micros or END_OF_TIME - BEFORE_TIME
        least, most = step.within or (-keep, keep)
        self._reach = (least, most), (-most, -least)
        self._has_ttl = step.keep_micros is not None
        self._keeps_unmatched = [port in JOIN_SIDES[step.how] for port in _PORTS]
        self._timer_kind = EVENT if self.is_timed else CLOCK
        if step.how == "inner":  # A drain has nothing to emit, so the job can be resumed after it.
            self._drained_clocks = ()

    def view(self, key: Any) -> Any:
        held = [
            self.state.find_held(port, key, (BEFORE_TIME, NEVER), mark=False) for port in _PORTS
        ]
        return tuple([value for _, value, _ in side] for side in held) if any(held) else None

    def _span(self, port: int, time: int) -> tuple[int, int]:
        """The first and the last time of a record on the other side that would match."""
        if self._window:
            ends = self._window._ends(time)
            return self._window._start(ends[-1]), ends[0] - 1
        least, most = self._reach[port]
        return time + least, min(time + most, NEVER)

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        state, other = self.state, 1 - port
        if not self.is_timed:
            time = self.wall()
        elif time < self.watermark:
            if self._has_ttl:
                time = self.watermark
            # It is late if the earliest record that could match it may have gone.
            elif (
                self._is_bounded
                and self._span(other, self._span(port, time)[0])[1] < self.watermark
            ):
                self._late.append((time, value))
                return
        if self._is_checked:  # Before it marks a match, which could not be undone.
            self._layout.buffers[port].encode([(time, value, False)])

        span = self._span(port, time)
        matches = state.find_held(other, key, span, mark=self._keeps_unmatched[other])
        for its_time, match, _ in matches:
            match = detached(match) if self._copies_held[other] else match
            self._collect([(match, value) if port else (value, match)], max(time, its_time))
        self._hold(port, key, time, value, bool(matches))
        state.wake_by(key, span[1], self._timer_kind)

    def _on_timer(self, kind: Kind, key: Any, time: int) -> None:
        """Frees what no record can match any more: many by several timers, to bound the output."""
        state = self.state
        passed = max(time, self.watermark - 1) if kind == EVENT else time
        next_at = NEVER
        for port in _PORTS:
            for _ in range(MAX_BATCH_RECORDS):
                if (last := self._deadline(port, key)) > passed:
                    break
                its_time, value, is_matched = state.take_held(port, key)
                if self._keeps_unmatched[port] and not is_matched:
                    self._collect([(None, value) if port else (value, None)], max(its_time, last))
            next_at = min(next_at, last)
        state.wake_by(key, next_at, self._timer_kind)

    def _on_restored(self, keys: Sequence[Any]) -> None:
        """A deploy may have changed the bound, or set a ttl where there was none."""
        for key in keys:
            first = min(self._deadline(port, key) for port in _PORTS)
            self.state.wake_by(key, first, self._timer_kind)

    def _deadline(self, port: int, key: Any) -> int:
        time = self.state.first_held(port, key)
        return NEVER if time is None else self._span(port, time)[1]
