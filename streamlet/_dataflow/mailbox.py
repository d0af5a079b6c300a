"""One party's end of the transport."""

from collections import deque
from collections.abc import Iterator

from streamlet._dataflow.messages import Envelope, Message, Send
from streamlet._scheduler.tasks import Host


class Mailbox:
    """Credit bounds the batches in it; every other message is small, and is taken each turn."""

    def __init__(self, host: Host, owner: str, address: int, send: Send) -> None:
        self._host = host
        self._owner = owner
        self._address = address
        self._send = send
        self._arrived: deque[Envelope] = deque()

    def send(self, to: int, message: Message) -> None:
        self._send(to, Envelope(self._owner, self._address, message))

    def deliver(self, envelope: Envelope) -> None:
        """Safe from any thread. What is left over from an earlier start is ignored."""
        if envelope.owner == self._owner:
            self._arrived.append(envelope)
            self._host.wake()

    def take(self) -> Iterator[Envelope]:
        for _ in range(len(self._arrived)):
            yield self._arrived.popleft()
