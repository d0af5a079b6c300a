"""State and timers by key, which `process` and the windows are built on."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any

from streamlet._api.errors import JobFailed, printable, report
from streamlet._api.failures import blame_function
from streamlet._api.steps import FoldStep, KeyedStep
from streamlet._api.times import BEFORE_TIME, END_OF_TIME
from streamlet._api.windows import Session
from streamlet._dataflow.elements import (
    MAX_BATCH_BYTES,
    MAX_BATCH_RECORDS,
    Barrier,
    Batch,
    Watermark,
)
from streamlet._dataflow.sizes import record_sizes
from streamlet._operators.operator import Environment, Operator, Snapshot
from streamlet._plan.state_types import initial_of
from streamlet._scheduler.tasks import AT_ONCE, Task
from streamlet._state.checkpoint_files import GroupCodec, KeyGroup
from streamlet._state.keys import KEY_GROUPS
from streamlet._state.timer_queue import Agenda
from streamlet._store.manifest import KeyedState, StepState

TIMERS_PER_LOOK = 20
MAX_STATE_FILES = 16
"""Groups are written again, though unchanged, rather than keep more files than this alive."""


def codec_of(step: KeyedStep) -> GroupCodec:
    state: Any = step.state_type
    if not isinstance(step, FoldStep):
        return GroupCodec(state)
    if isinstance(step.window, Session):
        return GroupCodec(list[tuple[int, int, state]])
    return GroupCodec(dict[int, state])


class KeyedOperator(Operator):
    def __init__(self, step: KeyedStep, env: Environment) -> None:
        super().__init__(step, env)
        self.watermark = BEFORE_TIME
        self._function = step.function
        self._initial = initial_of(step)
        self._codec = codec_of(step)
        self._groups = [KeyGroup() for _ in range(KEY_GROUPS)]
        self._changed: set[int] = set()
        self._file_of: dict[int, object] = {}
        self._timers = Agenda()
        self._fired_early = False
        self._out_values: list[Any] = []
        self._out_times: list[int] = []
        self._has_time = True

    def restore(self, state: StepState, parts: Sequence[tuple[int, memoryview]]) -> None:
        assert isinstance(state, KeyedState)
        self.watermark = state.watermark
        for number, data in parts:
            try:
                group = self._groups[number] = self._codec.decode(data)
            except ValueError as error:
                misfit = printable(f'the state of "{self.name}" does not fit its type: {error}')
                fix = f"undo the change, or to go on without it pass --drop-state {self.name}"
                raise JobFailed(report(misfit, fix)) from None
            self._file_of[number] = state.groups[number].file
            for key, times in group.timers.items():
                for time in times:
                    self._timers.add(time, key, number)

    def _on_record(self, key: Any, group: int, time: int, value: Any) -> None:
        """Must change nothing, but for what the user changes in place, unless it returns."""
        raise NotImplementedError

    def _on_timer(self, group: int, time: int, key: Any) -> None:
        raise NotImplementedError

    def _on_batch(self, batch: Batch) -> Task[None]:
        on_record = self._on_record
        self._has_time = batch.times is not None
        assert batch.keys is not None and batch.groups is not None
        self._changed.update(batch.groups)
        times = batch.times or repeat(BEFORE_TIME, len(batch.values))
        records = zip(batch.keys, batch.groups, times, batch.values, strict=True)
        for index, (key, group, time, value) in enumerate(records):
            try:
                on_record(key, group, time, value)
            except Exception as error:
                again = partial(on_record, key, group, time)
                yield from self._settle(again, value, error, blame_function, batch, index)
        yield from self._flush(batch.size_bytes)
        yield from self._fire(self._timers, self.watermark)

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        self.watermark = max(self.watermark, watermark.time)
        yield from self._fire(self._timers, self.watermark)
        self._broadcast(Watermark(self.watermark, watermark.active))

    def _fire(self, timers: Agenda, before: int) -> Task[int]:
        fired = 0
        for time, key, group in timers.pop_before(before):
            if not self._cancel_timer(key, group, time):
                continue
            fired += 1
            self._changed.add(group)
            try:
                self._on_timer(group, time, key)
            except Exception as error:
                again = partial(self._on_timer, group, time)
                yield from self._settle(again, key, error, blame_function)
            if fired % TIMERS_PER_LOOK == 0 and self._has_a_batch(fired):
                yield from self._flush()
                yield AT_ONCE
        yield from self._flush()
        return fired

    def _has_a_batch(self, fired: int) -> bool:
        """Timers can emit any amount from little state, so the newest output stands for all."""
        size_bytes = sum(record_sizes(self._out_values[-1:])) * len(self._out_values)
        return fired % MAX_BATCH_RECORDS == 0 or size_bytes >= MAX_BATCH_BYTES

    def _flush(self, size_bytes: int = 0) -> Task[None]:
        values, times = self._out_values, self._out_times
        if values:
            self._out_values, self._out_times = [], []
            yield from self._emit(
                Batch(values, times if self._has_time else None, size_bytes=size_bytes)
            )

    def _set_timer(self, key: Any, group: int, time: int) -> None:
        times = self._groups[group].timers.setdefault(key, [])
        if time not in times:
            times.append(time)
            self._timers.add(time, key, group)

    def _cancel_timer(self, key: Any, group: int, time: int) -> bool:
        timers = self._groups[group].timers
        times = timers.get(key)
        if times is None or time not in times:
            return False
        times.remove(time)
        if not times:
            del timers[key]
        self._timers.remove(time, key)
        return True

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        if barrier.drain:
            # Timers that these set go on a new agenda and stay, or a repeating one would never end.
            timers, self._timers = self._timers, Agenda()
            self._fired_early = (yield from self._fire(timers, END_OF_TIME + 1)) > 0

        files = set(self._file_of.values())
        changed = self._changed.union(self._file_of if len(files) >= MAX_STATE_FILES else ())
        self._changed = set()
        parts = {number: self._encode(self._groups[number]) for number in sorted(changed)}
        for number, part in parts.items():
            self._file_of[number] = barrier.number
            if not part:
                del self._file_of[number]
        return Snapshot(parts=parts, watermark=self.watermark, fired_early=self._fired_early)

    def _encode(self, group: KeyGroup) -> bytes:
        try:
            return self._codec.encode(group) if group else b""
        except ValueError as error:
            raise JobFailed(
                report(
                    f'"{self.name}" holds state that would not load again: {error}',
                    "make the value fit the type given as state=, or widen that type",
                )
            ) from None
