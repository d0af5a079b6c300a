"""A split on the worker that reads it."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamlet._api.sources import Chunk, Split, SplitReader
from streamlet._api.times import MICROS
from streamlet._dataflow.messages import SplitProgress
from streamlet._scheduler.tasks import WHEN_WOKEN


@dataclass(eq=False, slots=True, kw_only=True)
class OpenSplit(SplitProgress):
    """The first fields speak of emitted records. The rest are the fetcher's, which runs ahead."""

    listed: Split
    position: Any
    records: int = 0
    last_record_at: float = 0.0
    caught_up: bool = False
    lag_s: float | None = None
    share_read: float | None = None
    recent_watermarks: tuple[int, ...]
    """After each of its last few reads, oldest first."""
    ahead_at: int | None = None
    """Our clock at a record that was ahead of it. Time goes there once the split is caught up."""

    reader: SplitReader | None = None
    call: Future[Any] | None = None
    called_at: float = 0.0
    answer_by: float = WHEN_WOKEN
    """When we stop believing that it is caught up, unless its reader has answered."""
    ticket: int = 0
    """Its place among the reads that are due. Any earlier place is void."""
    is_peeking: bool = False
    fetched_to: Any = None
    queued: int = 0
    quiet: bool = False
    """Its last read was small and caught up, so the next is expected to be."""
    paused: bool = False
    """Kept from reading by its own full queue, or by being ahead in event time."""
    errors: int = 0
    failing_for_s: float = 0.0
    error: str | None = None

    @property
    def id(self) -> str:
        return self.listed.id

    def progress(self) -> SplitProgress:
        """A copy for the coordinator."""
        return SplitProgress(
            self.watermark, self.idle, self.reading, self.done, self.ended, self.has_caught_up
        )


@dataclass(eq=False)
class QueuedChunk:
    split: OpenSplit
    chunk: Chunk
    size_bytes: int
    fetched_at: float
    emitted: int = 0

    def arrivals(self, indexes: Sequence[int]) -> list[int] | None:
        """When the server received these payloads, if it says."""
        known = self._arrivals
        return None if known is None else [known[index] for index in indexes]

    @cached_property
    def _arrivals(self) -> list[int] | None:
        times_s = self.chunk.arrivals() if self.chunk.arrivals else None
        return None if times_s is None else [round(time_s * MICROS) for time_s in times_s]
