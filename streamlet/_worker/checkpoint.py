"""One worker's side of one checkpoint."""

import enum
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import COORDINATOR, Ack, Committed, Snapshot
from streamlet._operators.operator import Operator
from streamlet._scheduler.tasks import Task, gather, until
from streamlet._store.checkpoints import blob_of, file_name
from streamlet._store.retrying import StoreCalls


class Phase(enum.IntEnum):
    SNAPSHOTTING = enum.auto()
    """The barrier is on its way through the steps."""
    WRITING = enum.auto()
    ACKNOWLEDGED = enum.auto()
    """Waiting for the other workers, and for the coordinator to store the manifest."""
    COMMITTING = enum.auto()
    CLOSED = enum.auto()


class WorkerCheckpoint:
    """The worker makes one at each `Barrier` and runs it.

    It calls `complete` and then `close` when the coordinator's messages of those names arrive. A
    failure in any phase ends the worker, so there is no way to abort.
    """

    def __init__(
        self, number: int, operators: Collection[Operator], store: StoreCalls, mailbox: Mailbox
    ) -> None:
        self.phase = Phase.SNAPSHOTTING
        self._number = number
        self._operators = operators
        self._store = store
        self._mailbox = mailbox

    def run(self, as_step: Callable[[Operator, Task[None]], Task[None]]) -> Task[None]:
        yield from until(lambda: all(operator.snapshot for operator in self._operators))
        self.phase = Phase.WRITING
        ack = yield from self._store.call(partial(self._write, self._take_snapshots()))
        self.phase = Phase.ACKNOWLEDGED
        self._mailbox.send(COORDINATOR, ack)
        yield from until(lambda: self.phase >= Phase.COMMITTING)
        yield from gather(*(as_step(op, op.commit(self._number)) for op in self._operators))
        self._mailbox.send(COORDINATOR, Committed(self._number))

    def complete(self) -> None:
        self.phase = Phase.COMMITTING

    def close(self) -> None:
        self.phase = Phase.CLOSED
        for operator in self._operators:
            operator.in_checkpoint = False

    def _take_snapshots(self) -> dict[str, Snapshot]:
        snapshots = {op.name: op.snapshot for op in self._operators if op.snapshot}
        for operator in self._operators:
            operator.snapshot = None
        return snapshots

    def _write(self, snapshots: dict[str, Snapshot]) -> Ack:
        """Runs on an I/O thread."""
        store, worker = self._store.store, self._mailbox.address
        for taken in snapshots.values():
            for file, data in taken.unwritten.items():
                store.write(file, data)
        file = file_name(self._number, self._mailbox.owner, f"dead-letters-{worker}.jsonl")
        if letters := b"".join(letter for taken in snapshots.values() for letter in taken.letters):
            store.write(file, letters)
        steps = {
            name: replace(taken, unwritten={}, letters=[]) for name, taken in snapshots.items()
        }
        return Ack(steps, blob_of(file, letters) if letters else None)
