"""Finds the time at which a split begins, without emitting any of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from streamlet._api.steps import Function, FunctionStep, SourceStep, Step
from streamlet._api.times import BEFORE_TIME
from streamlet._operators.source.stamping import time_of

MAX_PEEKED_RECORDS = 1000


def _flat_map(function: Function, values: Iterable[Any]) -> Iterator[Any]:
    return (result for value in values for result in function(value) or ())


_STEPS: dict[str, Callable[[Function, Iterable[Any]], Iterable[Any]]] = {
    "map": map,
    "filter": filter,
    "of_type": filter,
    "flat_map": _flat_map,
}


def can_peek(source: SourceStep, path: Sequence[Step]) -> bool:
    """Not through `map_batch`, which calls a service."""
    return callable(source.event_time) and all(step.kind in _STEPS for step in path[:-1])


def first_watermark(
    source: SourceStep, path: Sequence[Step], records: Iterable[Callable[[], Any]], now: int
) -> int:
    """What a split's first record with a time will give it. Each of `records` decodes one."""
    assert callable(source.event_time)
    stamp = time_of(source.event_time, now)
    # The handler may mend or retry a record that fails, so after one, no time is sure to be first.
    with suppress(Exception):
        for decode in islice(records, MAX_PEEKED_RECORDS):
            values: Iterable[Any] = [decode()]
            for step in path:
                if isinstance(step, FunctionStep):
                    values = _STEPS[step.kind](step.function, values)
            if times := [time for time in map(stamp, values) if time <= now]:
                return min(times) - source.max_delay_micros
    return BEFORE_TIME
