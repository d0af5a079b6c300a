"""Where the coordinator, or one worker, sends and receives messages."""

from collections import deque
from collections.abc import Iterator

from streamlet._dataflow.messages import Envelope, Message, Send
from streamlet._scheduler.tasks import Host


class Mailbox:
    """A transport's thread calls `deliver`, and the owner's thread calls `take` at each turn.

    Credit bounds the batches that wait in it. Every other message is small.
    """

    def __init__(self, host: Host, owner: str, address: int, send: Send) -> None:
        self.address = address
        self.wake = host.wake
        self.owner = owner
        self._send = send
        self._arrived: deque[Envelope] = deque()

    def send(self, to: int, message: Message) -> None:
        self._send(to, Envelope(self.owner, self.address, message))

    def deliver(self, envelope: Envelope) -> None:
        """Safe from any thread. What is left over from an earlier start is ignored."""
        if envelope.owner == self.owner:
            self._arrived.append(envelope)
            self.wake()

    def take(self) -> Iterator[Envelope]:
        for _ in range(len(self._arrived)):
            yield self._arrived.popleft()
