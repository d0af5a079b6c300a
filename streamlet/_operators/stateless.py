"""`map`, `filter` and `flat_map`, and the chains that they form with each other and a source."""

from collections import deque
from typing import Any

from streamlet._api.steps import FunctionStep, Step
from streamlet._dataflow.elements import Batch, Element
from streamlet._operators.chain import Chain, Stage
from streamlet._operators.operator import Environment, Operator
from streamlet._scheduler.tasks import Task

TIMED_EVERY_BATCHES = 32
SLOW_RECORD_S = 0.001
"""Beside records that take this long the clock is cheap, so then every batch is timed."""


class Chainable(Operator):
    """A step that calls one function for each record, and may call those of the next steps too.

    Such a chained step has no task of its own. It keeps its counts, its handler and its dead
    letters, and is handed barriers and watermarks directly, as the `Output` of the step before it.
    """

    def __init__(self, step: Step, env: Environment) -> None:
        super().__init__(step, env)
        self._members: list[Chainable] = [self]
        self._chain: Chain | None = None
        self._untimed_batches = 0
        """How many more may pass before one is timed."""

    def can_lead(self) -> bool:
        """Whether its function's results are its output, as they are."""
        return True

    def chain_to(self, follower: "Stateless") -> None:
        self._members.append(follower)
        follower._members, follower.is_chained = self._members, True

    def running_step(self) -> str:
        return self._chain.current.step if self._chain else self.name

    def charge(self, busy_s: float) -> None:
        """The members share the time as they did in the last batch that was timed."""
        stages = self._chain.stages if self._chain else ()
        if total_s := sum(stage.spent_s for stage in stages):
            for stage in stages:
                stage.counts.busy_s += busy_s * stage.spent_s / total_s
        else:
            super().charge(busy_s)

    def blocked_s(self, now: float) -> float:
        return Operator.blocked_s(self._members[-1], now)

    def _may_take_more(self) -> bool:
        return all(map(Operator._may_take_more, self._members))

    def _own_stage(self) -> Stage:
        raise NotImplementedError

    def _run_chain(self, batch: Batch) -> Task[Batch]:
        if self._chain is None:
            self._chain = Chain([member._own_stage() for member in self._members])
        now = self._host.now
        clock = now if self._untimed_batches == 0 and self._members[1:] else None
        for stage in self._chain.stages if clock else ():
            stage.spent_s = 0.0
        slow_at = now() + SLOW_RECORD_S * len(batch.values)
        results, kept = yield from self._chain.run(batch, clock)
        is_slow = now() >= slow_at
        self._untimed_batches = 0 if is_slow else (self._untimed_batches - 1) % TIMED_EVERY_BATCHES
        return self._members[-1]._output_of(batch.with_values(results, kept))

    def _output_of(self, results: Batch) -> Batch:
        return results

    def _emit_from_chain(self, batch: Batch) -> Task[None]:
        return self._members[-1]._emit(batch)


class Stateless(Chainable):
    """It leads a chain, with a task and an input of its own, unless it `is_chained` to one."""

    is_chained = False

    def __init__(self, step: FunctionStep, env: Environment) -> None:
        super().__init__(step, env)
        self._function = step.function

    def tasks(self) -> list[Task[None]]:
        return [] if self.is_chained else super().tasks()

    def has_room(self) -> bool:
        return True

    def send(self, element: Element) -> None:
        """A barrier or a watermark, at which a step that holds nothing never waits."""
        deque(self._handle(element), maxlen=0)

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        yield from self._emit_from_chain((yield from self._run_chain(batch)))


class Map(Stateless):
    def _own_stage(self) -> Stage:
        return self._stage(self._function)


class Filter(Stateless):
    def _own_stage(self) -> Stage:
        return self._stage(self._function, is_filter=True)


class FlatMap(Stateless):
    def can_lead(self) -> bool:
        return False

    def _own_stage(self) -> Stage:
        return self._stage(self._expand)

    def _output_of(self, results: Batch) -> Batch:
        return results.with_lists(results.values)

    def _expand(self, value: Any) -> list[Any]:
        results = self._function(value)
        if isinstance(results, str | bytes):
            raise TypeError(
                f"flat_map would split this {type(results).__name__} into single characters: "
                "return a list, or use map"
            )
        return [] if results is None else list(results)
