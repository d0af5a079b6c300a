"""What every step with keyed state has in common."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from streamlet._api.failures import Cause, Failure, blame_function
from streamlet._api.steps import LATE, STATE, KeyedStep
from streamlet._api.times import BEFORE_TIME, MICROS, to_datetime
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
from streamlet._plan.state_types import holds_mutables, part_of
from streamlet._scheduler.tasks import AT_ONCE, WHEN_WOKEN, Task
from streamlet._state.cache import ABSENT, Cache
from streamlet._state.copies import copier_of
from streamlet._state.keys import groups_of
from streamlet._state.layout import Layout
from streamlet._state.snapshots import StateSnapshots
from streamlet._state.state import State
from streamlet._state.timers import NEVER, RELEASE, WALL, WATERMARK, Clock, Kind
from streamlet._state.values import Misfit
from streamlet._store.status import StateStatus

MEASURE_EVERY_TIMERS = 20
MAX_HELD_RESULTS = 10_000
"""Each record of a batch may have any number, as in a join on a hot key."""


class LateRecord(Exception):
    pass


class KeyedOperator(Operator):
    """Calls `_on_record` for each record, and `_on_timer` for each timer that is due.

    A subclass writes those two. They use `state`, pass results to `_collect`, and add records that
    are late to `_late`. Failures, batching the results, checkpoints and restores are handled here.
    """

    _in_order = False
    """Records wait for the watermark, and then reach `_on_record` in order of time."""
    _drained_clocks: Sequence[Clock] = (WATERMARK, WALL)
    """The clocks whose timers a drain fires, though they are not due."""
    _why_late = "was too far behind the watermark,"

    def __init__(self, step: KeyedStep, env: Environment) -> None:
        super().__init__(step, env)
        self.is_timed = env.plan.untimed_source(step) is None
        self._layout = layout = Layout(step, is_timed=self.is_timed)
        self._cache = Cache(layout, env.memory)
        self.state = State(layout, self._cache)
        self.watermark = BEFORE_TIME
        self._snapshots = StateSnapshots(
            layout, self._cache, env.calls, env.options.state_file_bytes
        )
        # State with mutable parts could take some of a record in, so it gets a copy of the record.
        # Flat state can only be replaced by part of one, so it is copied when it is replaced.
        can_share = layout.is_mutable and not layout.is_map
        self._copies_records = can_share and holds_mutables(part_of(layout.schema, STATE))
        self._copies_new_state = can_share and not self._copies_records
        self._copy_held = [copier_of(layout.schema, part) for part in step.held_types]
        self.is_checked = step.name in env.assignment.checked
        self._is_draining = self._fired_early = False
        self._out_values: list[Any] = []
        self._out_times: list[int] = []
        self._late: list[tuple[int, Any]] = []

    def open(self) -> Task[None]:
        assignment = self._env.assignment
        stored = assignment.keyed[self.name]
        self.watermark = stored.watermark
        return self._snapshots.restore(
            stored,
            groups_of(assignment.worker, assignment.options.parallelism),
            migrate=assignment.migrating.get(self.name, frozenset()),
            ttl_from=self.watermark if self.is_timed else self.wall(),
            on_keys=self._on_restored,
        )

    def close(self) -> Task[None]:
        yield from ()
        self._cache.disk.close()

    def state_status(self) -> StateStatus:
        return self._cache.status()

    def view(self, key: Any) -> Any:
        """What a loaded key holds, as a test sees it."""
        if (value := self.state.get(key)) is ABSENT:
            return None
        return dict(self.state.open_map(key).items()) if self._layout.is_map else value

    def wall(self) -> int:
        return round(self._host.wall() * MICROS)

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        """It may be retried, so it must call the user's code before it changes any state."""
        raise NotImplementedError

    def _on_timer(self, kind: Kind, key: Any, time: int) -> None:
        raise NotImplementedError

    def _on_restored(self, keys: Sequence[Any]) -> None:
        """Called with each key once, while it is loaded."""

    def _collect(self, values: Sequence[Any], time: int) -> None:
        self._out_values += values
        self._out_times += [time] * len(values)

    def _consume(self) -> Task[None]:
        """Timers on the clock are served between elements, until the run's last barrier."""
        while True:
            if self.state.next_due(WALL) <= self.wall() and self._may_take_more():
                yield from self._fire_due(WALL, self.wall() + 1)
                yield from self._fire_due(WATERMARK, self.watermark)  # Those may have set some.
            if (element := self.input.take()) is not None:
                yield from self._handle(element)
                if isinstance(element, Barrier) and element.last:
                    return
            elif (due := self.state.next_due(WALL)) < NEVER and self._may_take_more():
                yield self._host.now() + (due - self.wall()) / MICROS
            else:
                yield WHEN_WOKEN

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        assert batch.keys is not None
        self.state.load(batch.keys)
        yield from self._on_records(batch, port)
        self.state.release()
        yield from self._flush(batch.times is not None, batch.size_bytes)
        yield from self._emit_late()
        yield from self._fire_due(WATERMARK, self.watermark)

    def _on_records(self, batch: Batch, port: int) -> Task[None]:
        assert batch.keys is not None
        on_record = self._checked(self._hold_in_order if self._in_order else self._on_record)
        times = batch.times or repeat(BEFORE_TIME, len(batch.values))
        for index, (key, time, value) in enumerate(
            zip(batch.keys, times, batch.values, strict=True)
        ):
            try:
                on_record(port, key, time, value)
            except Exception as error:
                self.state.edit(key)  # What it changed in place before it raised stays.
                again = partial(on_record, port, key, time)
                ordinal = self.counts.records_in + index
                yield from self._settle(again, value, error, blame_function, ordinal)
            if len(self._out_values) >= MAX_HELD_RESULTS:
                yield from self._flush(batch.times is not None)
                yield AT_ONCE

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        self.watermark = max(self.watermark, watermark.time)
        yield from self._fire_due(WATERMARK, self.watermark)
        self._broadcast(Watermark(self.watermark, watermark.active))

    def _hold_in_order(self, port: int, key: Any, time: int, value: Any) -> None:
        """A key that holds records has one timer for them, at the time of its earliest."""
        if time < self.watermark:
            self._on_late(port, key, time, value)
            return
        first, _ = self._first_held(key)
        copy = self._copy_held[port]
        self.state.hold(port, key, (time, copy(value) if copy else value, False))
        if time < first:
            self.state.set_timer(key, time, RELEASE)
            self.state.cancel_timer(key, first, RELEASE)

    def _on_late(self, port: int, key: Any, time: int, value: Any) -> None:
        self._late.append((time, value))

    def _first_held(self, key: Any) -> tuple[int, int]:
        """The time and the port of the record whose turn is next. In a tie, the last port's."""
        first = NEVER, 0
        for port in range(len(self._copy_held)):
            if (time := self.state.first_held(port, key)) is not None and time <= first[0]:
                first = time, port
        return first

    def _release(self, key: Any) -> tuple[int, Any]:
        """Take the record whose turn it is, and set the timer for the next."""
        _, port = self._first_held(key)
        _, value, _ = self.state.take_held(port, key)
        if (time := self._first_held(key)[0]) < NEVER:
            self.state.set_timer(key, time, RELEASE)
        return port, value

    def _fire_due(self, clock: Clock, now: int) -> Task[None]:
        if self.state.next_due(clock) < now:
            yield from self._fire(self.state.due_timers(clock, now))

    def _fire(self, timers: Iterator[tuple[Kind, Any, int]]) -> Task[int]:
        on_record, on_timer = self._checked(self._on_record), self._checked(self._on_timer)
        fired = 0
        for fired, (kind, key, time) in enumerate(timers, 1):
            if kind == RELEASE:
                port, record = self._release(key)
                try:
                    on_record(port, key, time, record)
                except Exception as error:
                    again = partial(on_record, port, key, time)
                    yield from self._settle(again, record, error, blame_function)
            else:
                try:
                    on_timer(kind, key, time)
                except Exception as error:
                    again = partial(_ignoring_record, partial(on_timer, kind, key, time))
                    yield from self._settle(again, key, error, blame_function)
            if fired % MEASURE_EVERY_TIMERS == 0:
                # Timers can make any amount of output. The newest result stands for the others.
                size_bytes = sum(record_sizes(self._out_values[-1:])) * len(self._out_values)
                if size_bytes >= MAX_BATCH_BYTES or fired % MAX_BATCH_RECORDS == 0:
                    yield from self._flush(self.is_timed)
                    yield AT_ONCE
        yield from self._flush(self.is_timed)
        return fired

    def _checked(self, hook: Callable[..., None]) -> Callable[..., None]:
        """Once a checkpoint has found state that would not come back, each call is checked."""
        return partial(self._check, hook) if self.is_checked else hook

    def _check(self, hook: Callable[..., None], port_or_kind: int, key: Any, *more: Any) -> None:
        """Undo a call, and fail it, if it leaves state that would not come back."""
        before, outputs, late = self.state.save_key(key), len(self._out_values), len(self._late)
        try:
            hook(port_or_kind, key, *more)
        finally:  # A call that raises may have changed the state in place too.
            try:
                self.state.save_key(key)
            except Misfit:
                self.state.reset_key(key, before)
                del self._out_values[outputs:], self._out_times[outputs:], self._late[late:]
                raise

    def _flush(self, has_time: bool, size_bytes: int = 0) -> Task[None]:
        values, times = self._out_values, self._out_times if has_time else None
        self._out_values, self._out_times = [], []
        return self._emit(Batch(values, times, size_bytes=size_bytes))

    def _emit_late(self) -> Task[None]:
        late, self._late = self._late, []
        self.counts.late += len(late)
        if self.outputs[LATE]:
            yield from self._emit(Batch([value for _, value in late], [t for t, _ in late]), LATE)
            return
        for time, value in late:
            error = LateRecord(
                f"its time, {to_datetime(time).isoformat()}, {self._why_late} "
                f"{to_datetime(self.watermark).isoformat()}: raise max_delay, or read .late"
            )
            failure = Failure(record=value, error=error, cause=Cause.RECORD, step=self.name)
            self.failures.dead_letter(failure)

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        self._is_draining = barrier.drain
        for clock in self._drained_clocks if barrier.drain else ():
            now = self.wall() if clock == WALL else self.watermark
            timers = self.state.due_timers(clock, now, drain_to=NEVER)
            self._fired_early |= (yield from self._fire(timers)) > 0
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
