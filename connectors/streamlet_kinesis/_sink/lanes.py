"""Keeps each key in order. PutRecords keeps none, so only a key's oldest record may be sent."""

from collections import deque
from dataclasses import dataclass

from streamlet.connector import Receipt


@dataclass(slots=True, eq=False)
class Entry:
    key: str
    receipt: Receipt
    index: int
    data: bytes | None = None
    """None while the record has failed, and holds its key's place for the handler's decision."""
    size_bytes: int = 0
    removed: bool = False


class Lanes:
    """One queue for each key. An entry stays in it until it is delivered or given up."""

    def __init__(self) -> None:
        self.ready: deque[Entry] = deque()
        """The entries that may be sent now: one for a key at most."""
        self.size_bytes = 0
        self._lanes: dict[str, deque[Entry]] = {}

    def add(self, entry: Entry) -> None:
        self.size_bytes += entry.size_bytes
        if lane := self._lanes.get(entry.key):
            lane.append(entry)
        else:
            self._lanes[entry.key] = deque([entry])
            if entry.data is not None:
                self.ready.append(entry)

    def take(self, max_count: int, max_bytes: int) -> list[Entry]:
        """The entries for one call: at least one, however large."""
        ready = self.ready
        taken = [ready.popleft()]
        size_bytes = taken[0].size_bytes
        while ready and len(taken) < max_count and size_bytes + ready[0].size_bytes <= max_bytes:
            size_bytes += ready[0].size_bytes
            taken.append(ready.popleft())
        return taken

    def hold(self, entry: Entry) -> None:
        """An entry that was taken has failed."""
        self.size_bytes -= entry.size_bytes
        entry.data, entry.size_bytes = None, 0

    def resume(self, entry: Entry, data: bytes, size_bytes: int) -> None:
        """Send a held entry from its old place, and ahead of other keys' first tries."""
        entry.data, entry.size_bytes = data, size_bytes
        self.size_bytes += size_bytes
        if self._lanes[entry.key][0] is entry:
            self.ready.appendleft(entry)

    def remove(self, entry: Entry) -> None:
        """An entry that was taken or held is settled, and the next of its key may go."""
        self.size_bytes -= entry.size_bytes
        entry.removed = True
        lane = self._lanes[entry.key]
        if lane[0] is not entry:
            return
        while lane and lane[0].removed:
            lane.popleft()
        if not lane:
            del self._lanes[entry.key]
        elif lane[0].data is not None:
            self.ready.append(lane[0])
