"""Which splits a source has, and which of them may be read. No I/O."""

from collections.abc import Iterable, Mapping

from streamlet._store.manifest import SplitState


class Lineage:
    """Told of each listing and each completed checkpoint, and then asked what may `start`."""

    def __init__(self, splits: Mapping[str, SplitState]) -> None:
        self.splits = dict(splits)
        """Each as the newest completed checkpoint has it, or else as it was first listed."""
        self._started: set[str] = set()

    def listed(self, splits: Mapping[str, SplitState]) -> list[str]:
        """Take a full listing in. Return the splits that are gone though they have not ended."""
        for split, state in splits.items():
            self.splits.setdefault(split, state)
        gone = [split for split in self.splits if split not in splits]
        self.forget([split for split in gone if self.splits[split].ended])
        return [split for split in gone if split in self.splits]

    def forget(self, splits: Iterable[str]) -> None:
        for split in splits:
            self.splits.pop(split, None)
            self._started.discard(split)

    def checkpointed(self, splits: Mapping[str, SplitState]) -> None:
        """Only a completed checkpoint ends a split, so a child never overtakes its parents."""
        self.splits.update(splits)

    def waiting(self) -> list[str]:
        return [
            split
            for split, state in self.splits.items()
            if not state.ended and split not in self._started
        ]

    def start(self) -> list[str]:
        """The splits to read now. Each is returned once."""
        ready = [split for split in self.waiting() if self._parents_ended(split)]
        self._started.update(ready)
        return ready

    def _parents_ended(self, split: str) -> bool:
        # A parent that is not known has aged out; the source reports it if that lost records.
        parents = map(self.splits.get, self.splits[split].parents)
        return all(parent is None or parent.ended for parent in parents)
