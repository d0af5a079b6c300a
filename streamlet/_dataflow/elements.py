"""What flows between steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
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
    """Between `key_by` and the step that follows it; and so are `groups`, the keys' groups."""
    groups: Sequence[int] | None = None

    def __post_init__(self) -> None:
        for column in (self.times, self.keys, self.groups):
            if column is not None and len(column) != len(self.values):
                raise ValueError(f"a batch of {len(self.values)} has a column of {len(column)}")

    def with_values(self, values: Sequence[Any]) -> "Batch":
        """One new value in the place of each."""
        return Batch(values, self.times, self.origin, self.size_bytes, self.keys, self.groups)

    def where(self, keep: Sequence[object]) -> "Batch":
        origin = self.origin
        return self._select(
            lambda column: list(compress(column, keep)),
            lambda index: origin(next(islice(compress(count(), keep), index, None))),
            self.size_bytes,
        )

    def at(self, indexes: Sequence[int]) -> "Batch":
        origin = self.origin
        return self._select(
            lambda column: [column[index] for index in indexes],
            lambda index: origin(indexes[index]),
            self.size_bytes * len(indexes) // len(self.values),
        )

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

    def _select(
        self, select: Callable[[Sequence[Any]], Sequence[Any]], origin: Trace, size_bytes: int
    ) -> "Batch":
        """Every way to take some of the records passes here, so that no column is left behind."""
        columns = (self.times, self.keys, self.groups)
        times, keys, groups = (None if column is None else select(column) for column in columns)
        return Batch(select(self.values), times, origin, size_bytes, keys, groups)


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


Element = Batch | Watermark | Barrier
