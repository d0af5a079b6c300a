"""What a table must hold: in a checkpoint, and in each worker's copy."""

from collections import defaultdict

from tests.simulation.failures import dice
from tests.simulation.streams import KEYS
from tests.simulation.world import Violation

TABLE, CHANGES = "table", "t"


def is_deletion(event):
    return dice(event.name, TABLE) < 25


class TableModel:
    """A key's *version* is how many of its changes have been applied."""

    def __init__(self, world, history, failures):
        self._world = world
        self._changes = {key: [] for key in range(KEYS)}
        for event in history.events:
            if not any(failures.is_given_up(step, event) for step in (CHANGES, TABLE)):
                self._changes[event.key].append(event)
        self._backlog = self._versions(lambda event: event.number < history.at_first)
        self._saved = {}
        self._seen = defaultdict(lambda: dict.fromkeys(range(KEYS), 0))

    def last_name(self, key):
        return self._name(key, len(self._changes[key]))

    def check_stored(self, checkpoint, events, is_due):
        self._saved[checkpoint] = versions = self._versions(is_due)
        expected = sorted(filter(None, (self._name(key, n) for key, n in versions.items())))
        if (found := sorted(event.name for event in events)) != expected:
            raise Violation(f"the stored table holds {found}, and not {expected}")

    def check_copy(self, table):
        """It has the backlog and all that was checkpointed, and it never goes back."""
        worker = self._world.process
        seen, saved = self._seen[worker], self._saved[worker.checkpoint]
        for key, changes in self._changes.items():
            name = table[key].name if key in table else ""
            least = max(self._backlog[key], saved[key], seen[key])
            names = [self._name(key, version) for version in range(least, len(changes) + 1)]
            if name not in names:
                raise Violation(f"a worker's table has {name!r} for {key}, and none of {names}")
            seen[key] = least + names.index(name)

    def _versions(self, is_applied):
        return {key: sum(map(is_applied, changes)) for key, changes in self._changes.items()}

    def _name(self, key, version):
        event = self._changes[key][version - 1] if version else None
        return "" if event is None or is_deletion(event) else event.name
