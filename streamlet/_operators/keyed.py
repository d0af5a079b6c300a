"""What every step with keyed state has in common."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from streamlet._api.failures import blame_function
from streamlet._api.steps import KeyedStep
from streamlet._api.times import BEFORE_TIME, END_OF_TIME
from streamlet._dataflow.elements import (
    MAX_BATCH_BYTES,
    MAX_BATCH_RECORDS,
    Barrier,
    Batch,
    Watermark,
)
from streamlet._dataflow.messages import Snapshot
from streamlet._dataflow.sizes import record_sizes
from streamlet._operators.operator import Environment, Operator
from streamlet._plan.state_types import initial_of
from streamlet._scheduler.tasks import AT_ONCE, Task
from streamlet._state.snapshots import StateSnapshots
from streamlet._state.state import State
from streamlet._store.manifest import KeyedState

MEASURE_EVERY_TIMERS = 20


class KeyedOperator(Operator):
    """Calls `_on_record` for each record, and `_on_timer` for each timer behind the watermark.

    A subclass writes those two. They use `state`, and pass results to `_collect`. Failures,
    batching the results, checkpoints and restores are handled here.
    """

    def __init__(self, step: KeyedStep, env: Environment, ttl_micros: int | None = None) -> None:
        super().__init__(step, env)
        self.state = State(ttl_micros)
        self.watermark = BEFORE_TIME
        self._function = step.function
        self._initial = initial_of(step)
        self._snapshots = StateSnapshots(step)
        self._fired_early = False
        self._out_values: list[Any] = []
        self._out_times: list[int] = []
        self._has_time = True

    def restore(self, stored: KeyedState, parts: Sequence[tuple[int, memoryview]]) -> None:
        self.watermark = stored.watermark
        self._snapshots.restore(self.state, stored, parts)

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        """It may be retried, so it must call the user's code before it changes any state."""
        raise NotImplementedError

    def _on_timer(self, key: Any, time: int) -> None:
        raise NotImplementedError

    def _collect(self, values: Sequence[Any], time: int) -> None:
        self._out_values += values
        self._out_times += [time] * len(values)

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        assert batch.keys is not None and batch.groups is not None
        self.state.load(batch.keys, batch.groups)
        on_record = self._on_record
        self._has_time = batch.times is not None
        times = batch.times or repeat(BEFORE_TIME, len(batch.values))
        for index, (key, time, value) in enumerate(
            zip(batch.keys, times, batch.values, strict=True)
        ):
            try:
                on_record(port, key, time, value)
            except Exception as error:
                again = partial(on_record, port, key, time)
                yield from self._settle(again, value, error, blame_function, batch, index)
        yield from self._flush(batch.size_bytes)
        yield from self._fire(self.state.due_timers(self.watermark))

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        self.watermark = max(self.watermark, watermark.time)
        yield from self._fire(self.state.due_timers(self.watermark))
        self._broadcast(Watermark(self.watermark, watermark.active))

    def _fire(self, timers: Iterator[tuple[Any, int]]) -> Task[int]:
        fired = 0
        for fired, (key, time) in enumerate(timers, 1):
            try:
                self._on_timer(key, time)
            except Exception as error:
                again = partial(self._on_timer, time=time)
                yield from self._settle(again, key, error, blame_function)
            if fired % MEASURE_EVERY_TIMERS == 0:
                # Timers can make any amount of output. The newest result stands for the others.
                size_bytes = sum(record_sizes(self._out_values[-1:])) * len(self._out_values)
                if size_bytes >= MAX_BATCH_BYTES or fired % MAX_BATCH_RECORDS == 0:
                    yield from self._flush()
                    yield AT_ONCE
        yield from self._flush()
        return fired

    def _flush(self, size_bytes: int = 0) -> Task[None]:
        values, times = self._out_values, self._out_times if self._has_time else None
        self._out_values, self._out_times = [], []
        return self._emit(Batch(values, times, size_bytes=size_bytes))

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        if barrier.drain:
            # Timers that these set are not fired, or one that sets the next would never end.
            timers = self.state.due_timers(END_OF_TIME + 1, with_new=False)
            self._fired_early = (yield from self._fire(timers)) > 0
        parts = self._snapshots.take(self.state, barrier.number)
        return Snapshot(parts=parts, watermark=self.watermark, fired_early=self._fired_early)
