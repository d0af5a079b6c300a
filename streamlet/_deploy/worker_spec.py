"""What a worker needs in a process of its own, be that a child or an actor."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamlet._api.errors import InvalidJob, log
from streamlet._api.stores import Store
from streamlet._dataflow.messages import COORDINATOR, Assignment, Envelope, Failed
from streamlet._deploy.links import Outbox
from streamlet._deploy.loader import JobReference
from streamlet._deploy.watchdog import WatchedWorker
from streamlet._plan.validation import plan_of
from streamlet._watch.logs import kept


class LogLine(NamedTuple):
    """A worker's log goes through the coordinator, whose handlers the user has set up."""

    logger: str
    level: int
    text: str

    def replay(self) -> None:
        logging.getLogger(self.logger).log(self.level, "%s", self.text)


class _Forwarder(logging.Handler):
    def __init__(self, worker: int, forward: Callable[[LogLine], None]) -> None:
        super().__init__()
        self._worker = worker
        self._forward = forward

    def emit(self, record: logging.LogRecord) -> None:
        text = f"worker {self._worker}: {self.format(record)}"
        self._forward(LogLine(record.name, record.levelno, text))


@dataclass(frozen=True, slots=True)
class WorkerSpec:
    """Pickled by the coordinator, and loaded in the worker's process."""

    job: JobReference
    assignment: Assignment
    store: Store
    log_level: int = field(default_factory=log.getEffectiveLevel)

    def load(self, outboxes: Mapping[int, Outbox]) -> WatchedWorker | None:
        """Import the job on this thread. If that fails, tell the coordinator and return None."""

        def send(to: int, envelope: Envelope) -> None:
            outboxes[to].send(envelope)

        assignment = self.assignment
        log.handlers = [_Forwarder(assignment.worker, outboxes[COORDINATOR].send)]
        log.propagate = False
        log.setLevel(self.log_level)
        try:
            with kept():
                job = self.job.load()
            return WatchedWorker(plan_of(job), assignment, self.store, send)
        except InvalidJob as error:
            failed = Failed(f"worker {assignment.worker} cannot load the job: {error}")
            send(COORDINATOR, Envelope(assignment.owner, assignment.worker, failed))
            return None
