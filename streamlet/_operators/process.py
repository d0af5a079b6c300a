"""`process`: the user's function, with one key's state and timers."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Final

from streamlet._api.errors import InvalidJob
from streamlet._api.steps import ProcessStep
from streamlet._api.times import BEFORE_TIME, Instant, to_datetime, to_micros
from streamlet._dataflow.elements import Watermark
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment
from streamlet._plan.state_types import is_mutable, schema_of
from streamlet._scheduler.tasks import Task
from streamlet._state.timer_queue import Agenda
from streamlet._store.manifest import StepState

_UNSET: Final = object()


class _Call:
    """The `Context` of one call. It only notes changes; the operator applies them."""

    __slots__ = ("_cleared", "_operator", "_state", "_stored", "_time", "_timers", "key")

    def __init__(self, operator: "Process", key: Any, time: int, stored: Any) -> None:
        self.key = key
        self._operator = operator
        self._time = time
        self._stored = stored
        self._state: Any = _UNSET
        self._cleared = False
        self._timers: dict[int, bool] = {}

    @property
    def state(self) -> Any:
        if self._state is _UNSET:
            self._state = self._operator._initial() if self._stored is _UNSET else self._stored
        return self._state

    @state.setter
    def state(self, value: Any) -> None:
        self._state = value

    @property
    def timestamp(self) -> datetime:
        if self._time == BEFORE_TIME:
            raise InvalidJob("ctx.timestamp needs event time: pass event_time= to every source")
        return to_datetime(self._time)

    @property
    def watermark(self) -> datetime:
        return to_datetime(self._operator.watermark)

    def timer(self, at: Instant) -> None:
        if self._operator._timer_function is None:
            raise InvalidJob("ctx.timer has nothing to call: pass on_timer= to process")
        self._timers[to_micros(at)] = True

    def cancel_timer(self, at: Instant) -> None:
        self._timers[to_micros(at)] = False

    def clear(self) -> None:
        self._state = self._stored = _UNSET
        self._cleared = True
        self._timers.clear()


class Process(KeyedOperator):
    def __init__(self, step: ProcessStep, env: Environment) -> None:
        super().__init__(step, env)
        self._timer_function = step.on_timer
        self._ttl = step.ttl_micros
        self._expiries = Agenda()
        self._state_is_mutable = is_mutable(schema_of(step))

    def restore(self, state: StepState, parts: Sequence[tuple[int, memoryview]]) -> None:
        super().restore(state, parts)
        for number, _ in parts:
            group = self._groups[number]
            if self._ttl is None:
                group.last_seen.clear()
                continue
            if self.watermark > BEFORE_TIME:  # A ttl that is new counts from now.
                group.last_seen = dict.fromkeys(group.values, self.watermark) | group.last_seen
            for key, time in group.last_seen.items():
                self._expiries.add(time + self._ttl, key, number)

    def _on_record(self, key: Any, group: int, time: int, value: Any) -> None:
        if self._ttl is None:
            self._call(self._function, (value,), key, group, time)
            return
        last_seen = self._groups[group].last_seen
        seen = last_seen.get(key)
        # The watermark trails, so a record must not find state that it has itself outlived.
        if seen is not None and time > seen + self._ttl:
            self._groups[group].values.pop(key, None)
        self._call(self._function, (value,), key, group, time)
        self._touch(key, group, time)

    def _on_timer(self, group: int, time: int, key: Any) -> None:
        assert self._timer_function
        self._expire(time)
        self._call(self._timer_function, (), key, group, time)
        if self._ttl and key not in self._groups[group].last_seen:
            self._touch(key, group, time)

    def _call(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        key: Any,
        group: int,
        time: int,
    ) -> None:
        values = self._groups[group].values
        call = _Call(self, key, time, values.get(key, _UNSET))
        returned = function(*arguments, call)
        outputs = () if returned is None else self._outputs(returned, call, arguments)
        is_new = self._state_is_mutable and call._state is not call._stored
        if is_new and any(call._state is shared for shared in (*arguments, *outputs)):
            call._state = deepcopy(call._state)
        if outputs:
            self._out_values += outputs
            self._out_times += [time] * len(outputs)

        if call._cleared:
            values.pop(key, None)
            for at in list(self._groups[group].timers.get(key, ())):
                self._cancel_timer(key, group, at)
        if call._state is None and self._initial is type(None):
            values.pop(key, None)
        elif call._state is not _UNSET:
            values[key] = call._state
        for at, wanted in call._timers.items():
            (self._set_timer if wanted else self._cancel_timer)(key, group, at)

    def _outputs(self, returned: Any, call: _Call, inputs: tuple[Any, ...]) -> list[Any]:
        if not isinstance(returned, list | Iterator):
            raise InvalidJob(
                f"the function returned a {type(returned).__name__}: "
                "yield each output, or return a list of them, or None"
            )
        if not self._state_is_mutable:
            return list(returned)
        # An output may hold part of the state, which a later call would change under it.
        return [
            output
            if call._state is _UNSET or (inputs and output is inputs[0])
            else deepcopy(output)
            for output in returned
        ]

    def _touch(self, key: Any, group: int, time: int) -> None:
        last_seen = self._groups[group].last_seen
        if key not in last_seen:
            self._expiries.add(time + (self._ttl or 0), key, group)
        last_seen[key] = max(time, last_seen.get(key, time))

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        yield from super()._on_watermark(watermark)
        self._expire(self.watermark)

    def _expire(self, now: int) -> None:
        """A key has one entry in the agenda, which is put off here and not at each record."""
        for _, key, number in self._expiries.pop_before(min(now, self.watermark)):
            group = self._groups[number]
            expires_at = group.last_seen[key] + (self._ttl or 0)
            if expires_at >= min(now, self.watermark):
                self._expiries.add(expires_at, key, number)
            else:
                del group.last_seen[key]
                group.values.pop(key, None)
                self._changed.add(number)
