"""What flows between steps."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple

from streamlet._api.failures import Origin

MAX_BATCH_RECORDS = 1000
MAX_BATCH_BYTES = 2**20
Trace = Callable[[int], Origin | None]


def no_origin(index: int) -> None:
    return None


@dataclass(slots=True)
class Batch:
    """Records in columns. Branches share a batch, so its lists are never changed."""

    values: Sequence[Any]
    times: Sequence[int] | None = None
    """Event times in microseconds, where the sources have them."""
    origin: Trace = no_origin
    """Works a record's origin out, which only a failure pays for."""
    size_bytes: int = 0
    """Roughly how much of the source's data the batch keeps alive."""
    keys: Sequence[Any] | None = None
    """Between `key_by` and the step that follows it."""
    indexes: Sequence[int] | None = None
    """Until event time is set: which payload of `chunk` each record came from."""
    chunk: Any = None
    """The source's `QueuedChunk`, which knows the split and the arrivals."""
    is_folded: bool = False
    """The values are parts of windows, from `PreFold`."""

    @property
    def records(self) -> int:
        """For the counts. The records in a part were counted where they were folded."""
        return 0 if self.is_folded else len(self.values)

    def __post_init__(self) -> None:
        for column in (self.times, self.keys, self.indexes):
            if column is not None and len(column) != len(self.values):
                raise ValueError(f"a batch of {len(self.values)} has a column of {len(column)}")

    def with_values(self, values: Sequence[Any], kept: Sequence[int] | None = None) -> "Batch":
        """One new value in the place of each record, or of each whose index is in `kept`."""
        if kept is None or len(kept) == len(self.values):
            return self._select(lambda column: column, self.origin, self.size_bytes, values)
        return self._at(kept, self.size_bytes, values)

    def with_lists(self, lists: Sequence[Sequence[Any]]) -> "Batch":
        """Any number of new values in the place of each."""
        sizes, origin = list(map(len, lists)), self.origin
        ends = list(accumulate(sizes))
        return self._select(
            lambda column: list(chain.from_iterable(map(repeat, column, sizes))),
            lambda index: origin(bisect_right(ends, index)),
            self.size_bytes,
            list(chain.from_iterable(lists)),
        )

    def at(self, indexes: Sequence[int]) -> "Batch":
        return self._at(indexes, self.size_bytes * len(indexes) // len(self.values))

    def part(self, start: int, end: int) -> "Batch":
        origin, size = self.origin, len(self.values)
        if end - start == size:
            return self
        return self._select(
            lambda column: column[start:end],
            lambda index: origin(start + index),
            self.size_bytes * (end - start) // size,
        )

    def cut(self, most: int) -> Iterator["Batch"]:
        size = len(self.values)
        return (self.part(start, min(start + most, size)) for start in range(0, size, most))

    def _at(
        self, indexes: Sequence[int], size_bytes: int, values: Sequence[Any] | None = None
    ) -> "Batch":
        origin = self.origin
        return self._select(
            lambda column: [column[index] for index in indexes],
            lambda index: origin(indexes[index]),
            size_bytes,
            values,
        )

    def _select(
        self,
        select: Callable[[Sequence[Any]], Sequence[Any]],
        origin: Trace,
        size_bytes: int,
        values: Sequence[Any] | None = None,
    ) -> "Batch":
        """Every way to take some of the records passes here, so that no column is left behind."""
        columns = (self.times, self.keys, self.indexes)
        times, keys, indexes = [None if c is None else select(c) for c in columns]
        values = select(self.values) if values is None else values
        return Batch(values, times, origin, size_bytes, keys, indexes, self.chunk, self.is_folded)


class Watermark(NamedTuple):
    """No more records are expected from before `time`, unless from an idle source."""

    time: int
    active: frozenset[str]
    """The sources behind this stream that are not idle."""

    @property
    def idle(self) -> bool:
        return not self.active


class Barrier(NamedTuple):
    """What came before it belongs to the checkpoint."""

    number: int
    last: bool = False
    """The run ends with this checkpoint."""
    drain: bool = False
    """Fire every window and timer first."""
    savepoint: bool = False
    """Another job may start from this checkpoint, so sinks leave no output open."""


Element = Batch | Watermark | Barrier
