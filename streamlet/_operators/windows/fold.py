"""Windows, as keyed state with a timer just before each window's end."""

from functools import lru_cache
from typing import Any

from streamlet._api.failures import Cause, Failure
from streamlet._api.steps import FoldStep
from streamlet._api.times import to_datetime
from streamlet._api.windows import Session, WindowResult
from streamlet._dataflow.elements import Barrier, Batch, Watermark
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment, Output
from streamlet._scheduler.tasks import Task

_bound = lru_cache(maxsize=64)(to_datetime)


class LateRecord(Exception):
    pass


class Fold(KeyedOperator):
    def __init__(self, step: FoldStep, env: Environment) -> None:
        super().__init__(step, env)
        self.late_outputs: list[Output] = []
        self._late: list[tuple[int, Any]] = []

    def _on_batch(self, batch: Batch) -> Task[None]:
        yield from super()._on_batch(batch)
        late, self._late = self._late, []
        self.counts.late += len(late)
        if self.late_outputs:
            values, times = [value for _, value in late], [time for time, _ in late]
            yield from self._send(Batch(values, times), self.late_outputs)
            return
        for time, value in late:
            error = LateRecord(
                f"its time, {to_datetime(time).isoformat()}, is in a window that closed before "
                f"{to_datetime(self.watermark).isoformat()}: raise max_delay, or read .late"
            )
            failure = Failure(record=value, error=error, cause=Cause.RECORD, step=self.name)
            self.decisions.dead_letter(failure)

    def _broadcast(self, element: Watermark | Barrier) -> None:
        for output in (*self.outputs, *self.late_outputs):
            output.send(element)

    def _close(self, key: Any, start: int, end: int, value: Any) -> None:
        self._out_values.append(WindowResult(key, _bound(start), _bound(end), value))
        self._out_times.append(end - 1)


class FixedWindows(Fold):
    """Tumbling and sliding windows. A key's state is each open window's, by its end."""

    def __init__(self, step: FoldStep, env: Environment) -> None:
        super().__init__(step, env)
        assert not isinstance(step.window, Session)
        self._size = step.window._size
        self._every = step.window._every

    def _on_record(self, key: Any, group: int, time: int, value: Any) -> None:
        values = self._groups[group].values
        windows = values.get(key, _NO_WINDOWS)
        end = time - time % self._every + self._size
        if self._every == self._size and end in windows:  # Nearly every record of a tumbling job.
            windows[end] = self._function(windows[end], value)
            return

        ends = range(end, time, -self._every)
        folded = {
            end: self._function(windows[end] if end in windows else self._initial(), value)
            for end in ends
            if end > self.watermark
        }
        if len(folded) < len(ends):
            self._late.append((time, value))
        for end in folded:
            if end not in windows:
                self._set_timer(key, group, end - 1)
        if windows:
            windows.update(folded)
        elif folded:
            values[key] = folded

    def _on_timer(self, group: int, time: int, key: Any) -> None:
        values, end = self._groups[group].values, time + 1
        self._close(key, end - self._size, end, values[key].pop(end))
        if not values[key]:
            del values[key]


_NO_WINDOWS: dict[int, Any] = {}


class SessionWindows(Fold):
    """A key's state is the start, end and state of each open session, in order."""

    def __init__(self, step: FoldStep, env: Environment) -> None:
        super().__init__(step, env)
        assert isinstance(step.window, Session) and step.merge
        self._gap = step.window._gap
        self._merge = step.merge

    def _on_record(self, key: Any, group: int, time: int, value: Any) -> None:
        values = self._groups[group].values
        sessions = values.get(key, ())
        start, end = time, time + self._gap
        joined = [session for session in sessions if session[0] < end and start < session[1]]
        # Behind the watermark a record may belong to a session that has closed, so it is late
        # unless an open one covers it.
        if time < self.watermark and not (joined and joined[0][0] <= time):
            self._late.append((time, value))
            return

        state = self._function(joined[0][2] if joined else self._initial(), value)
        for _, _, later in joined[1:]:
            state = self._merge(state, later)
        if joined:
            start, end = min(start, joined[0][0]), max(end, joined[-1][1])
        for _, old_end, _ in joined:
            self._cancel_timer(key, group, old_end - 1)
        self._set_timer(key, group, end - 1)
        before = [session for session in sessions if session[1] <= start]
        after = [session for session in sessions if session[0] >= end]
        values[key] = [*before, (start, end, state), *after]

    def _on_timer(self, group: int, time: int, key: Any) -> None:
        values = self._groups[group].values
        self._close(key, *values[key].pop(0))
        if not values[key]:
            del values[key]
