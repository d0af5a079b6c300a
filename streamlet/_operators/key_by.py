"""`key_by`."""

from typing import Any

from streamlet._api.nesting import check_nesting, nests_too_deeply
from streamlet._api.steps import FunctionStep
from streamlet._dataflow.elements import Batch, no_origin
from streamlet._operators.operator import Environment, Operator
from streamlet._scheduler.tasks import Task
from streamlet._state.keys import check_key, unambiguous


class KeyBy(Operator):
    """Adds each record's key. Its outputs take the record to the worker that owns that key."""

    def __init__(self, step: FunctionStep, env: Environment) -> None:
        super().__init__(step, env)
        self._function = step.function

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        function = self._function

        def key_of(value: Any) -> Any:
            key = function(value)
            return key if type(key) is str and key.isascii() else check_key(key)

        if nests_too_deeply(batch.values):
            _, batch = yield from self._apply(check_nesting, batch)
        keys, batch = yield from self._apply(key_of, batch)
        # An origin cannot cross processes. Dropping it always keeps every parallelism alike.
        yield from self._on_keyed(
            Batch(batch.values, batch.times, no_origin, batch.size_bytes, unambiguous(keys))
        )

    def _on_keyed(self, batch: Batch) -> Task[None]:
        return self._emit(batch)
