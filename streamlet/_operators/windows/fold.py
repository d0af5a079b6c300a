"""What every kind of window has in common: its results, and its late records."""

from functools import lru_cache
from typing import Any

from streamlet._api.failures import Cause, Failure
from streamlet._api.steps import LATE, FoldStep
from streamlet._api.times import to_datetime
from streamlet._api.windows import WindowResult
from streamlet._dataflow.elements import Batch
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment
from streamlet._scheduler.tasks import Task
from streamlet._state.cache import ABSENT
from streamlet._state.copies import detached

_bound = lru_cache(maxsize=64)(to_datetime)


class LateRecord(Exception):
    pass


class Fold(KeyedOperator):
    """A subclass sets a timer just before each window's end, and calls `_close` when it fires.

    It adds a record that is late to `_late`. Those leave by the `LATE` port after each batch.
    """

    def __init__(self, step: FoldStep, env: Environment) -> None:
        super().__init__(step, env)
        self._window: Any = step.window
        self._merge: Any = step.merge
        self._late: list[tuple[int, Any]] = []

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        yield from super()._on_batch(batch, port)
        late, self._late = self._late, []
        self.counts.late += len(late)
        if self.outputs[LATE]:
            yield from self._emit(Batch([value for _, value in late], [t for t, _ in late]), LATE)
            return
        for time, value in late:
            error = LateRecord(
                f"its time, {to_datetime(time).isoformat()}, is in a window that closed before "
                f"{to_datetime(self.watermark).isoformat()}: raise max_delay, or read .late"
            )
            failure = Failure(record=value, error=error, cause=Cause.RECORD, step=self.name)
            self.failures.dead_letter(failure)

    def _fold(self, held: Any, value: Any) -> Any:
        """Add a record to one window's state, which is `ABSENT` for a new window."""
        before = self._initial() if held is ABSENT else held
        after = self._function(before, detached(value) if self._copies_records else value)
        return detached(after) if self._copies_new_state and after is not held else after

    def _close(self, key: Any, start: int, end: int, value: Any) -> None:
        self._collect([WindowResult(key, _bound(start), _bound(end), value)], end - 1)
