"""The one loop that calls a function for each record: of one step, or of several in a row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Final

from streamlet._api.failures import Origin, blame_function
from streamlet._dataflow.elements import Batch
from streamlet._operators.failure_handling import Blame
from streamlet._scheduler.tasks import Task
from streamlet._store.status import Counts

SETTLED: Final = object()
"""In place of a result, for a record that was dropped or dead-lettered."""
Function = Callable[[Any], Any]
Settle = Callable[[Function, Any, Exception, Blame, int, Origin | None], Task[tuple[Any, Any]]]


@dataclass(eq=False, slots=True)
class Stage:
    """One step's place in the loop. A filter keeps its record, and any other replaces it."""

    step: str
    counts: Counts
    settle: Settle
    function: Function
    is_filter: bool = False
    blame: Blame = blame_function
    careful: Function | None = None
    """Where `function` is a quick way that may fail for a sound record, this has the last word."""
    removed: int = 0
    """How many records of the batch in hand went no further."""
    spent_s: float = 0.0


class Chain:
    """Takes each record of a batch through every stage, before it takes the next record.

    So what a stage makes is freed while it is still in the CPU's cache. A record that fails is
    settled by its own stage's step, and goes on from there if a retry succeeds.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.current = stages[0]
        """The stage that is being called, or that was called last."""
        self.mended: dict[int, Any] = {}
        """By index, the records of the last batch as the first stage's handler left them."""
        self._results: list[Any] = []
        self._is_kept = bytearray()

    def run(
        self, batch: Batch, clock: Callable[[], float] | None = None
    ) -> Task[tuple[list[Any], Sequence[int]]]:
        """The results, and the index of each one's record. With a clock, every call is timed."""
        size = len(batch.values)
        self.mended, self._is_kept = {}, bytearray([True]) * size
        for stage in self.stages:
            stage.removed = 0
        yield from self._run_from(0, enumerate(batch.values), batch, clock)
        passed = size
        for stage, following in zip(self.stages, self.stages[1:], strict=False):
            passed -= stage.removed
            stage.counts.records_out += passed
            following.counts.records_in += passed
        results, self._results, self.current = self._results, [], self.stages[0]
        everything = range(size)
        kept = everything if len(results) == size else list(compress(everything, self._is_kept))
        return results, kept

    def _run_from(
        self,
        first: int,
        records: Iterator[tuple[int, Any]],
        batch: Batch,
        clock: Callable[[], float] | None = None,
    ) -> Task[None]:
        results, is_kept = self._results, self._is_kept
        calls = [
            (stage, partial(_timed, stage, clock) if clock else stage.function, stage.is_filter)
            for stage in self.stages[first:]
        ]
        for index, value in records:
            try:
                for stage, function, is_filter in calls:
                    self.current = stage
                    if not is_filter:
                        value = function(value)
                    elif not function(value):
                        stage.removed += 1
                        is_kept[index] = False
                        break
                else:
                    results.append(value)
            except Exception as error:
                yield from self._recover(stage, index, value, error, batch)

    def _recover(
        self, stage: Stage, index: int, record: Any, error: Exception, batch: Batch
    ) -> Task[None]:
        place = self.stages.index(stage)
        call = stage.careful or stage.function
        call = partial(_is_true, call) if stage.is_filter else call
        result = SETTLED
        if stage.careful:
            try:
                result = call(record)
            except Exception as careful_error:
                error = careful_error
        if result is SETTLED:
            ordinal = stage.counts.records_in + index - sum(s.removed for s in self.stages[:place])
            origin = batch.origin(index)
            result, record = yield from stage.settle(
                call, record, error, stage.blame, ordinal, origin
            )
        if result is SETTLED or (stage.is_filter and not result):
            stage.removed += 1
            self._is_kept[index] = False
            return
        if place == 0:
            self.mended[index] = record
        going_on = iter([(index, record if stage.is_filter else result)])
        yield from self._run_from(place + 1, going_on, batch)


def _is_true(function: Function, value: Any) -> bool:
    return bool(function(value))


def _timed(stage: Stage, clock: Callable[[], float], value: Any) -> Any:
    began_at = clock()
    try:
        return stage.function(value)
    finally:
        stage.spent_s += clock() - began_at
