"""The coordinator's end of its two streams with one actor."""

from collections.abc import Callable
from typing import Any

import ray
from ray.actor import ActorHandle

from streamlet._dataflow.messages import COORDINATOR, Assignment, Envelope, Failed
from streamlet._deploy.ray.faults import in_short, is_outage
from streamlet._deploy.ray.printing import Printed
from streamlet._deploy.ray.streams import Inbox, Outbox, in_background, pump
from streamlet._deploy.remote import LogLine
from streamlet._scheduler.tasks import Host

JOIN_TIMEOUT_S = 10.0


class RemoteWorker:
    def __init__(
        self,
        actor: ActorHandle[Any],
        assignment: Assignment,
        deliver: Callable[[Envelope], None],
        host: Host,
    ) -> None:
        self.has_ended = False
        self._assignment = assignment
        self._deliver = deliver
        self._host = host
        self._outbox = Outbox()
        self.send = self._outbox.send
        self._threads = [
            in_background(pump, self._outbox, COORDINATOR, actor, self._lose),
            in_background(self._listen, actor),
        ]

    def close(self) -> None:
        """The actor was killed, which fails every call to it."""
        self._outbox.close()
        for thread in self._threads:
            thread.join(JOIN_TIMEOUT_S)

    def _listen(self, actor: ActorHandle[Any]) -> None:
        inbox = Inbox()
        data: Any
        try:
            while data := ray.get(actor.speak.remote()):
                for message in inbox.feed(data):
                    self._hear(message)
        except Exception as error:
            self._lose(error)
        self.has_ended = True
        self._host.wake()

    def _hear(self, message: Envelope | LogLine | Printed) -> None:
        if isinstance(message, LogLine):
            message.replay()
        elif isinstance(message, Printed):
            print(message.text, end="", flush=True)
        else:
            self._deliver(message)

    def _lose(self, error: Exception) -> None:
        owner, worker = self._assignment.owner, self._assignment.worker
        failed = Failed(f"worker {worker} was lost: {in_short(error)}", is_outage(error))
        self._deliver(Envelope(owner, worker, failed))
