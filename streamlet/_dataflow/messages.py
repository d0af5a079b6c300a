"""Everything that the coordinator and the workers say to each other. Each link keeps order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Raw

from streamlet._api.options import Options
from streamlet._dataflow.elements import Barrier, Watermark
from streamlet._store.manifest import Blob, KeyedState, SplitState
from streamlet._store.status import Counts, Incident, SplitStatus

COORDINATOR = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """What a worker is started with."""

    owner: str
    worker: int
    options: Options
    job_id: str
    checkpoint: int
    keyed: dict[str, KeyedState]
    """With this worker's key groups only."""
    outline: list[tuple[str, ...]]


# From the coordinator. A `Barrier` starts a checkpoint.


class Read(NamedTuple):
    source: str
    split: str
    state: SplitState
    stop: Raw | None


class Advance(NamedTuple):
    source: str
    watermark: Watermark


class Pace(NamedTuple):
    source: str
    slowest_elsewhere: int


class Completed(NamedTuple):
    number: int


class Closed(NamedTuple):
    number: int


class Shutdown(NamedTuple):
    pass


# From a worker.


class Ready(NamedTuple):
    pass


class Standing(NamedTuple):
    watermark: int
    idle: bool
    reading: bool
    done: bool
    ended: bool


class Moved(NamedTuple):
    source: str
    splits: dict[str, Standing]


class Wanted(NamedTuple):
    """A step holds enough to need a checkpoint later than number `after`."""

    after: int


class StepAck(NamedTuple):
    splits: dict[str, SplitState]
    blobs: dict[int, Blob | None]
    watermark: int
    fired_early: bool


class Ack(NamedTuple):
    number: int
    steps: dict[str, StepAck]
    dead_letters: Blob | None
    records_read: int
    behind: bool


class Committed(NamedTuple):
    number: int


class Report(NamedTuple):
    counts: dict[str, Counts]
    pending: dict[str, int]
    holdups: list[str]
    splits: list[SplitStatus]
    incidents: list[Incident]


class Stuck(NamedTuple):
    """From a worker's watchdog, while user code keeps the worker itself from reporting."""

    holdup: str


class Failed(NamedTuple):
    message: str
    restartable: bool
    lost: bool = False


# Between workers. `step` is the keyed step that the exchange leads to.


class Exchanged(NamedTuple):
    step: str
    element: bytes | Watermark | Barrier
    """A batch travels packed."""


class Credit(NamedTuple):
    step: str
    batches: int


ToWorker = Barrier | Read | Advance | Pace | Completed | Closed | Shutdown | Exchanged | Credit
ToCoordinator = Ready | Moved | Wanted | Ack | Committed | Report | Stuck | Failed
Message = ToWorker | ToCoordinator


class Envelope(NamedTuple):
    owner: str
    sender: int
    message: Message


Send = Callable[[int, Envelope], None]
"""Takes the receiver's number, and never blocks."""
