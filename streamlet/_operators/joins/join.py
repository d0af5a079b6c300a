"""`join`: by interval, by window, or at any time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from streamlet._api.steps import JOIN_SIDES, JoinStep
from streamlet._api.times import BEFORE_TIME, END_OF_TIME
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment
from streamlet._state.timers import CLOCK, EVENT, NEVER, Kind

_PORTS = 0, 1


class Join(KeyedOperator):
    """Pairs each record with those that wait on the other side, and then lets it wait too.

    It waits until its deadline, the last time at which a match may lie. A key has one timer,
    which frees all its records that are past theirs.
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
        self._earliest_in_reach = lru_cache(maxsize=1)(self._reach_at)  # Many keys share a `now`.
        if step.how == "inner":  # A drain has nothing to emit, so the job can be resumed after it.
            self._drained_clocks = ()

    def view(self, key: Any) -> Any:
        now = self.watermark if self.is_timed else self.wall()
        held = [
            [
                value
                for time, value, _ in self.state.find_held(port, key, BEFORE_TIME, NEVER)
                if self._span(port, time)[1] >= now
            ]
            for port in _PORTS
        ]
        return tuple(held) if any(held) else None

    def _span(self, port: int, time: int) -> tuple[int, int]:
        """The first and the last time of a record on the other side that would match."""
        if self._window:
            ends = self._window._ends(time)
            return self._window._start(ends[-1]), ends[0] - 1
        least, most = self._reach[port]
        return time + least, time + most

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        state, other = self.state, 1 - port
        if not self.is_timed:
            time = self.wall()
        elif time < self.watermark:
            if self._has_ttl:
                time = self.watermark
            elif self._is_bounded and self._is_late(port, time):
                self._late.append((time, value))
                return
        if self.is_checked:  # Before it marks a match, which could not be undone.
            state.check_held(port, key, value)

        first, deadline = self._span(port, time)
        matches = state.find_held(other, key, first, deadline, self._keeps_unmatched[other])
        for its_time, match, _ in matches:
            match = copy(match) if (copy := self._copy_held[other]) else match
            self._out_values.append((match, value) if port else (value, match))
            self._out_times.append(its_time if its_time > time else time)
        value = copy(value) if (copy := self._copy_held[port]) else value
        is_alone = state.hold(port, key, (time, value, bool(matches)))
        # Most keys have one record a side. It costs less to free the second with the first.
        if not (matches and is_alone):
            state.wake_by(key, deadline, self._timer_kind)

    def _is_late(self, port: int, time: int) -> bool:
        """Whether the earliest record that could match it may have been freed."""
        earliest, _ = self._span(port, time)
        return self._span(1 - port, earliest)[1] < self.watermark

    def _on_timer(self, kind: Kind, key: Any, time: int) -> None:
        """Many records take several turns, since the timer is then set for a time that is past."""
        now = self.watermark if kind == EVENT and self.watermark > time else time + 1
        next_at = NEVER
        for port, still_in_reach in self._earliest_in_reach(now):
            freed, earliest = self.state.free_held(port, key, still_in_reach)
            for its_time, value, is_matched in freed if self._keeps_unmatched[port] else ():
                if not is_matched:
                    stamp = max(its_time, self._span(port, its_time)[1])
                    self._collect([(None, value) if port else (value, None)], stamp)
            if earliest is not None:
                next_at = min(next_at, self._span(port, earliest)[1])
        if next_at < NEVER:
            self.state.set_timer(key, next_at, self._timer_kind)

    def _reach_at(self, now: int) -> list[tuple[int, int]]:
        """Each port, and the earliest time there that a record from `now` on could match."""
        return [(port, self._span(1 - port, now)[0]) for port in _PORTS]

    def _on_restored(self, keys: Sequence[Any]) -> None:
        """A deploy may have changed the bound, or whether it is in event time or on the clock."""
        state, unused = self.state, CLOCK if self.is_timed else EVENT
        for key in keys:
            for time in state.timers(key, unused):
                state.cancel_timer(key, time, unused)
            for port in _PORTS:
                if (earliest := state.first_held(port, key)) is not None:
                    state.wake_by(key, self._span(port, earliest)[1], self._timer_kind)
