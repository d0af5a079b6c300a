"""`process`: the user's function, with one key's state and timers."""

from collections.abc import Iterator
from copy import deepcopy
from datetime import datetime
from typing import Any

from streamlet._api.errors import InvalidJob
from streamlet._api.steps import Function, ProcessStep
from streamlet._api.times import BEFORE_TIME, Instant, to_datetime, to_micros
from streamlet._dataflow.elements import Watermark
from streamlet._operators.keyed import KeyedOperator
from streamlet._operators.operator import Environment
from streamlet._plan.state_types import is_mutable, schema_of
from streamlet._scheduler.tasks import Task
from streamlet._state.state import ABSENT


class _Context:
    """The `Context` of one call. It only notes changes; the operator applies them."""

    __slots__ = ("_cleared", "_operator", "_state", "_stored", "_time", "_timers", "key")

    def __init__(self, operator: "Process", key: Any, time: int, stored: Any) -> None:
        self.key = key
        self._operator = operator
        self._time = time
        self._stored = stored
        self._state: Any = ABSENT
        self._cleared = False
        self._timers: dict[int, bool] = {}

    @property
    def state(self) -> Any:
        if self._state is ABSENT:
            self._state = self._operator._initial() if self._stored is ABSENT else self._stored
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
        self._state = self._stored = ABSENT
        self._cleared = True
        self._timers.clear()


class Process(KeyedOperator):
    """Gives each call a new `_Context`, and applies its changes only if the call returns."""

    def __init__(self, step: ProcessStep, env: Environment) -> None:
        super().__init__(step, env, step.ttl_micros)
        self._timer_function = step.on_timer
        self._ttl = step.ttl_micros
        self._state_is_mutable = is_mutable(schema_of(step))

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        # The watermark trails the records, so state may be past its ttl and not yet deleted.
        if (
            self._ttl
            and (seen := self.state.last_seen(key)) is not None
            and time > seen + self._ttl
        ):
            self.state.delete(key)
        self._call(self._function, (value,), key, time)
        if self._ttl:
            self.state.touch(key, time)

    def _on_timer(self, key: Any, time: int) -> None:
        assert self._timer_function
        self.state.expire(min(time, self.watermark))
        self._call(self._timer_function, (), key, time)
        if self._ttl and self.state.last_seen(key) is None:
            self.state.touch(key, time)

    def _on_watermark(self, watermark: Watermark) -> Task[None]:
        yield from super()._on_watermark(watermark)
        self.state.expire(self.watermark)

    def _call(self, function: Function, arguments: tuple[Any, ...], key: Any, time: int) -> None:
        state = self.state
        context = _Context(self, key, time, state.get(key))
        returned = function(*arguments, context)
        outputs = () if returned is None else self._outputs(returned, context, arguments)
        # Other steps may hold the input and the outputs too, and must not see the state change.
        is_new = self._state_is_mutable and context._state is not context._stored
        if is_new and any(context._state is shared for shared in (*arguments, *outputs)):
            context._state = deepcopy(context._state)
        if outputs:
            self._collect(outputs, time)

        if context._cleared:
            state.delete(key)
            for at in state.timers(key):
                state.cancel_timer(key, at)
        if context._state is None and self._initial is type(None):
            state.delete(key)
        elif context._state is not ABSENT:
            state.put(key, context._state)
        for at, wanted in context._timers.items():
            (state.set_timer if wanted else state.cancel_timer)(key, at)

    def _outputs(self, returned: Any, context: _Context, inputs: tuple[Any, ...]) -> list[Any]:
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
            if context._state is ABSENT or (inputs and output is inputs[0])
            else deepcopy(output)
            for output in returned
        ]
