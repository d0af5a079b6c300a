"""What every step with keyed state has in common."""

from collections.abc import Callable, Iterator, Sequence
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
from streamlet._plan.state_types import holds_mutables, initial_of
from streamlet._scheduler.tasks import AT_ONCE, Task
from streamlet._state.cache import Cache
from streamlet._state.keys import groups_of
from streamlet._state.layout import Layout
from streamlet._state.snapshots import StateSnapshots
from streamlet._state.state import State
from streamlet._state.values import Misfit
from streamlet._store.status import StateStatus

MEASURE_EVERY_TIMERS = 20


class KeyedOperator(Operator):
    """Calls `_on_record` for each record, and `_on_timer` for each timer behind the watermark.

    A subclass writes those two. They use `state`, and pass results to `_collect`. Failures,
    batching the results, checkpoints and restores are handled here.
    """

    def __init__(self, step: KeyedStep, env: Environment) -> None:
        super().__init__(step, env)
        self._layout = layout = Layout(step)
        self._cache = Cache(layout, env.memory)
        self.state = State(layout, self._cache)
        self.watermark = BEFORE_TIME
        self._function = step.function
        self._initial = initial_of(step)
        self._snapshots = StateSnapshots(
            layout, self._cache, env.calls, env.options.state_file_bytes
        )
        # State with mutable parts could take some of a record in, so it gets a copy of the record.
        # Flat state can only be replaced by part of one, so it is copied when it is replaced.
        is_mutable = layout.is_mutable and not layout.is_map
        self._copies_records = is_mutable and holds_mutables(layout.schema)
        self._copies_new_state = is_mutable and not self._copies_records
        self._is_checked = step.name in env.assignment.checked
        self._fired_early = False
        self._out_values: list[Any] = []
        self._out_times: list[int] = []
        self._has_time = True

    def open(self) -> Task[None]:
        assignment = self._env.assignment
        stored = assignment.keyed[self.name]
        self.watermark = stored.watermark
        groups = groups_of(assignment.worker, assignment.options.parallelism)
        return self._snapshots.restore(stored, groups, migrate=self.name in assignment.migrating)

    def close(self) -> Task[None]:
        yield from ()
        self._cache.disk.close()

    def state_status(self) -> StateStatus:
        return self._cache.status()

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        """It may be retried, so it must call the user's code before it changes any state."""
        raise NotImplementedError

    def _on_timer(self, key: Any, time: int) -> None:
        raise NotImplementedError

    def _collect(self, values: Sequence[Any], time: int) -> None:
        self._out_values += values
        self._out_times += [time] * len(values)

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        assert batch.keys is not None
        self.state.load(batch.keys)
        on_record = self._on_record_checked if self._is_checked else self._on_record
        self._has_time = batch.times is not None
        times = batch.times or repeat(BEFORE_TIME, len(batch.values))
        for index, (key, time, value) in enumerate(
            zip(batch.keys, times, batch.values, strict=True)
        ):
            try:
                on_record(port, key, time, value)
            except Exception as error:
                self.state.mark_changed(key)  # What it changed in place before it raised stays.
                again = partial(on_record, port, key, time)
                yield from self._settle(again, value, error, blame_function, batch, index)
        self.state.release()
        yield from self._flush(batch.size_bytes)
        yield from self._fire(self.state.due_timers(self.watermark))

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        self.watermark = max(self.watermark, watermark.time)
        yield from self._fire(self.state.due_timers(self.watermark))
        self._broadcast(Watermark(self.watermark, watermark.active))

    def _fire(self, timers: Iterator[tuple[Any, int]]) -> Task[int]:
        on_timer = self._on_timer_checked if self._is_checked else self._on_timer
        fired = 0
        for fired, (key, time) in enumerate(timers, 1):
            try:
                on_timer(key, time)
            except Exception as error:
                again = partial(_ignoring_record, partial(on_timer, key, time))
                yield from self._settle(again, key, error, blame_function)
            if fired % MEASURE_EVERY_TIMERS == 0:
                # Timers can make any amount of output. The newest result stands for the others.
                size_bytes = sum(record_sizes(self._out_values[-1:])) * len(self._out_values)
                if size_bytes >= MAX_BATCH_BYTES or fired % MAX_BATCH_RECORDS == 0:
                    yield from self._flush()
                    yield AT_ONCE
        yield from self._flush()
        return fired

    def _on_record_checked(self, port: int, key: Any, time: int, value: Any) -> None:
        self._check(key, partial(self._on_record, port, key, time, value))

    def _on_timer_checked(self, key: Any, time: int) -> None:
        self._check(key, partial(self._on_timer, key, time))

    def _check(self, key: Any, call: Callable[[], None]) -> None:
        """Undo a call, and fail it, if it leaves state that would not come back."""
        before, outputs = self.state.save_key(key), len(self._out_values)
        try:
            call()
        finally:  # A call that raises may have changed the state in place too.
            try:
                self.state.save_key(key)
            except Misfit:
                self.state.reset_key(key, before)
                del self._out_values[outputs:], self._out_times[outputs:]
                raise

    def _flush(self, size_bytes: int = 0) -> Task[None]:
        values, times = self._out_values, self._out_times if self._has_time else None
        self._out_values, self._out_times = [], []
        return self._emit(Batch(values, times, size_bytes=size_bytes))

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        if barrier.drain:
            timers = self.state.due_timers(self.watermark, drain_to=END_OF_TIME + 1)
            self._fired_early = (yield from self._fire(timers)) > 0
        began_at = self._host.now()
        name_of = partial(self._env.file_name, barrier.number, self.name)
        snapshot = Snapshot(watermark=self.watermark, fired_early=self._fired_early)
        snapshot.layer, snapshot.is_whole, snapshot.unwritten = yield from self._snapshots.take(
            name_of
        )
        snapshot.pause_s = self._host.now() - began_at
        return snapshot


def _ignoring_record(call: Callable[[], None], _: Any) -> None:
    """A handler is given a timer's key as its record, but cannot move the timer to another."""
    call()
