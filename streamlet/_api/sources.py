"""The contract of a source. The runtime owns threads, retries, lineage and watermarks."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from streamlet._api.errors import TransientError
from streamlet._api.formats import Format

T = TypeVar("T", default=Any)
P = TypeVar("P", default=Any)

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True, slots=True)
class Record(Generic[T]):
    """A value with what its source knows about it."""

    value: T
    key: bytes | None
    split: str
    position: str | None
    time: datetime | None
    headers: Headers


@dataclass(frozen=True, slots=True)
class Split(Generic[P]):
    """A part of a source that is read in order: a shard, a partition or a file."""

    id: str
    start: P
    """Where to begin if no checkpoint knows the split. The first listing's is checkpointed."""
    _: KW_ONLY
    parents: Sequence[str] = ()
    """Splits that must end, and be checkpointed, before this one starts."""
    stop: P | None = None
    """Where a finite run stops. The runtime only hands it back to `Source.open`."""


@dataclass(frozen=True, slots=True)
class Details(Generic[P]):
    """What a source knows about one record of a chunk."""

    after: P
    """The position from which reading resumes at the next record."""
    position: str
    """The record's own place, for people: a sequence number, an offset or a line."""
    _: KW_ONLY
    key: bytes | None = None
    time: datetime | None = None
    headers: Headers = ()


@dataclass(frozen=True, slots=True)
class Chunk(Generic[P]):
    """The result of one read. It may be empty."""

    payloads: Sequence[bytes | None]
    """A `None` is a tombstone: it skips the format and reaches the job as `None`."""
    position: P
    """The position from which reading resumes after this chunk."""
    _: KW_ONLY
    details: Callable[[int], Details[P]] | None = None
    """Describes the payload at an index, on demand. Without it, checkpoints fall between chunks."""
    arrivals: Callable[[], Sequence[float] | None] | None = None
    """Gives, on demand, when the server received each payload, in epoch seconds; or None if it does
    not say. A record moves event time no further. Without it, "arrival" is the details' `time`."""
    caught_up: bool = False
    """The split holds nothing newer for now."""
    ended: bool = False
    """The split will never hold more. Its children may start."""
    stopped: bool = False
    """The split's `stop` is reached. A later run resumes from `position`."""
    lag_s: float | None = None
    """How far behind the split's newest record this chunk is, where known."""
    progress: float | None = None
    """In a finite run, the share of the split that is read, from 0 to 1, where known."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing(Generic[P]):
    """What the runtime knows when it asks a source for its splits."""

    job: str
    step: str
    known: Mapping[str, P]
    """The checkpointed position of every split that the job remembers, ended ones included."""
    ended: Set[str]
    first: bool
    """No checkpoint knows this source, so its `start_at` applies. Later splits start at their
    beginning."""
    restoring: bool
    """Nothing is being read yet: check now that each known position can still be read."""
    start_at: Literal["earliest"] | datetime | None
    """Replaces the source's own `start_at`, after a rewind and in the sandbox."""
    finite: bool
    """Give each split a `stop` at what it holds now."""
    gap: Callable[[str, Iterable[str]], None]
    """Call `gap(message, split_ids)` when records were lost. It raises, unless the user passed
    `--allow-gap`: then those splits are forgotten, and any that are listed begin at `start`."""


class SplitReader(ABC, Generic[P]):
    """Reads one split. Those of its methods that block run on I/O threads. No two calls overlap."""

    pause_s: float = 0.0
    """The least time until the next read. It is looked at after every read, failed ones too."""

    @abstractmethod
    def read(self) -> Chunk[P]:
        """Fetch what is there, up to about 10 MiB, without waiting for more.

        After a transient error it is called again, so an error must not move the reader on.
        """

    def wait(self) -> bool:
        """Block, for a few seconds at most, until there may be something to read.

        It is called after a chunk that was empty or caught up, and holds none of the byte budget.
        False says that the reader cannot wait: it is then polled ten times a second at most.
        """
        is_readable = threading.Event()
        if can_wait := self.notify_when_readable(is_readable.set):
            is_readable.wait(1)
        return can_wait

    def notify_when_readable(self, notify: Callable[[], None]) -> bool:
        """In place of `wait`, which takes a thread for each split. It must not block.

        Return True, and call `notify`, from any thread, once there may be something to read. The
        split is read again after about a second in any case.
        """
        return False

    def close(self) -> None:
        """Release what the reader holds."""


class Source(ABC, Generic[T, P]):
    """Building one does no I/O. Its methods run on I/O threads, several at a time.

    `splits`, `checkpointed`, `retire` and `close` run in the coordinator, and `open` in the
    workers, which may be other processes with their own copy of the source.
    """

    format: Format[T]
    position_type: Any
    """The type of a position. msgspec stores it as JSON."""
    identity: str = ""
    """What is read, such as a stream's name. Positions stored under another one are refused."""
    finite: bool = False
    """The source is listed once for each submit, and the job ends when its splits do."""
    rewindable: bool = False
    """The source honours a time in `Listing.start_at`."""
    list_every_s: float = 30.0
    """How often to look for new splits. The end of a split also starts a listing."""
    max_open_splits: int | None = None
    """How many splits one worker reads at a time. Only for splits that end or stop.

    With event time, one that must wait for its turn is first opened for a single read."""
    _read_ahead_bytes: int | None = None
    """No read starts while this much waits to be emitted. For a source with a buffer of its own."""

    @abstractmethod
    def splits(self, listing: Listing[P]) -> Iterable[Split[P]]:
        """List every split that exists now. An ended split that is left out is forgotten."""

    @abstractmethod
    def open(self, split: Split[P], position: P) -> SplitReader[P]:
        """Make a reader whose first record is the one that follows `position`."""

    def is_transient(self, error: Exception) -> bool:
        """Whether a call that raised `error` is tried again, with backoff, or fails the job."""
        return isinstance(error, TransientError | ConnectionError | TimeoutError)

    def checkpointed(self, positions: Mapping[str, P]) -> None:
        """Hear of a completed checkpoint, or of the newest of several. An error is a warning."""

    def retire(self) -> None:
        """The job has ended for good, by finishing or draining. An error is a warning."""

    def close(self) -> None:
        """Release clients. The source may be used again by a later run."""

    def records(self) -> "WithRecords[Record[T]]":
        """The same source, yielding each value inside a `Record`."""
        return WithRecords(self)


@dataclass(frozen=True, slots=True)
class WithRecords(Generic[T]):
    source: Source[Any, Any]
