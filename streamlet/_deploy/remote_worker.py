"""The coordinator's end of its link with a worker in another process: a child or an actor."""

from collections.abc import Callable
from dataclasses import dataclass, field

from streamlet._dataflow.messages import Assignment, Envelope, Failed, Message
from streamlet._deploy.links import Outbox, Read, Write, messages_from, pump
from streamlet._scheduler.real import in_background

JOIN_TIMEOUT_S = 10.0


@dataclass
class RemoteWorker:
    """A cluster calls `listen` once, sends through `outbox`, and calls `close` after the kill."""

    assignment: Assignment
    deliver: Callable[[Envelope], None]
    wake: Callable[[], None]
    outbox: Outbox = field(default_factory=Outbox)
    has_ended: bool = False

    def listen(self, read: Read, write: Write, explain: Callable[[Exception], Failed]) -> None:
        """If either direction fails, the coordinator gets what `explain` makes of that."""

        def lose(error: Exception) -> None:
            self.speak_for(explain(error))

        def receive() -> None:
            try:
                for message in messages_from(read):
                    self.deliver(message) if isinstance(message, Envelope) else message.replay()
            except Exception as error:
                lose(error)
            self.has_ended = True
            self.wake()

        self._threads = [in_background(pump, self.outbox, write, lose), in_background(receive)]

    def speak_for(self, message: Message) -> None:
        """Deliver a message in the name of a worker that cannot send it."""
        self.deliver(Envelope(self.assignment.owner, self.assignment.worker, message))

    def close(self) -> None:
        self.outbox.close()
        for thread in self._threads:
            thread.join(JOIN_TIMEOUT_S)
