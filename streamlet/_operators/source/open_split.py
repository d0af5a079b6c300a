"""A split on the worker that reads it."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from streamlet._api.sources import Chunk, Split, SplitReader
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

    reader: SplitReader | None = None
    call: Future[Any] | None = None
    called_at: float = 0.0
    answer_by: float = WHEN_WOKEN
    """When we stop believing that it is caught up, unless its reader has answered."""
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
        return SplitProgress(self.watermark, self.idle, self.reading, self.done, self.ended)


@dataclass(slots=True)
class QueuedChunk:
    split: OpenSplit
    chunk: Chunk
    size_bytes: int
    fetched_at: float
    emitted: int = 0
