"""`map`, `filter`, `flat_map` and `key_by`."""

from typing import Any

from streamlet._api.nesting import check_nesting, nests_too_deeply
from streamlet._api.steps import FunctionStep
from streamlet._dataflow.elements import Batch, no_origin
from streamlet._operators.operator import Environment, Operator
from streamlet._scheduler.tasks import Task
from streamlet._state.keys import key_group, unambiguous


class _Stateless(Operator):
    def __init__(self, step: FunctionStep, env: Environment) -> None:
        super().__init__(step, env)
        self._function = step.function


class Map(_Stateless):
    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        results, batch = yield from self._apply(self._function, batch)
        yield from self._emit(batch.with_values(results))


class Filter(_Stateless):
    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        function = self._function
        verdicts, batch = yield from self._apply(lambda value: bool(function(value)), batch)
        yield from self._emit(batch.where(verdicts))


class FlatMap(_Stateless):
    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        lists, batch = yield from self._apply(self._expand, batch)
        yield from self._emit(batch.with_lists(lists))

    def _expand(self, value: Any) -> list[Any]:
        results = self._function(value)
        if isinstance(results, str | bytes):
            raise TypeError(
                f"flat_map would split this {type(results).__name__} into single characters: "
                "return a list, or use map"
            )
        return [] if results is None else list(results)


class KeyBy(_Stateless):
    """Adds keys and their groups. Its outputs take each record to the group's worker."""

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        function = self._function
        groups: list[int] = []

        def key_of(value: Any) -> Any:
            key = function(value)
            groups.append(key_group(key))
            return key

        if nests_too_deeply(batch.values):
            _, batch = yield from self._apply(check_nesting, batch)
        keys, batch = yield from self._apply(key_of, batch)
        # An origin cannot cross processes. Dropping it always keeps every parallelism alike.
        yield from self._emit(
            Batch(batch.values, batch.times, no_origin, batch.size_bytes, unambiguous(keys), groups)
        )
