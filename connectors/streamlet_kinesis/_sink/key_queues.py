"""Keeps each key in order. PutRecords keeps none, so only a key's oldest record may be sent."""

from collections import deque
from dataclasses import dataclass

from streamlet.connector import Receipt


@dataclass(slots=True, eq=False)
class QueuedRecord:
    key: str
    receipt: Receipt
    index: int
    data: bytes | None = None
    """None while the record has failed, and holds its key's place for the handler's decision."""
    size_bytes: int = 0
    throttles: int = 0
    removed: bool = False


class KeyQueues:
    """One queue for each key. A record stays in it until it is delivered or given up.

    The writer calls `add` for a new record, and `take` for each call. Then it calls `remove` if the
    record was written, or `hold` if not, which `resume` or `remove` follows.
    """

    def __init__(self) -> None:
        self.ready: deque[QueuedRecord] = deque()
        """The entries that may be sent now: one for a key at most."""
        self.size_bytes = 0
        self._queues: dict[str, deque[QueuedRecord]] = {}

    def add(self, entry: QueuedRecord) -> None:
        self.size_bytes += entry.size_bytes
        if queue := self._queues.get(entry.key):
            queue.append(entry)
        else:
            self._queues[entry.key] = deque([entry])
            if entry.data is not None:
                self.ready.append(entry)

    def take(self, max_count: int, max_bytes: int) -> list[QueuedRecord]:
        """The entries for one call: at least one, however large."""
        ready = self.ready
        taken = [ready.popleft()]
        size_bytes = taken[0].size_bytes
        while ready and len(taken) < max_count and size_bytes + ready[0].size_bytes <= max_bytes:
            size_bytes += ready[0].size_bytes
            taken.append(ready.popleft())
        return taken

    def hold(self, entry: QueuedRecord) -> None:
        """An entry that was taken has failed."""
        self.size_bytes -= entry.size_bytes
        entry.data, entry.size_bytes = None, 0

    def resume(self, entry: QueuedRecord, data: bytes, size_bytes: int) -> None:
        """Send a held entry from its old place, and ahead of other keys' first tries."""
        entry.data, entry.size_bytes = data, size_bytes
        self.size_bytes += size_bytes
        if self._queues[entry.key][0] is entry:
            self.ready.appendleft(entry)

    def remove(self, entry: QueuedRecord) -> None:
        """An entry that was taken or held is settled, and the next of its key may go."""
        self.size_bytes -= entry.size_bytes
        entry.removed = True
        queue = self._queues[entry.key]
        if queue[0] is not entry:
            return
        while queue and queue[0].removed:
            queue.popleft()
        if not queue:
            del self._queues[entry.key]
        elif queue[0].data is not None:
            self.ready.append(queue[0])
