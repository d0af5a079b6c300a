"""The coordinator's view of one source: who reads each split, and how far it is. No I/O."""

from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from streamlet._api.steps import SourceStep
from streamlet._api.times import BEFORE_TIME, MICROS
from streamlet._coordinator.lineage import Lineage
from streamlet._dataflow.elements import Watermark
from streamlet._dataflow.messages import ReadSplit, SplitProgress
from streamlet._store.manifest import SourceState, SplitState


class Splits:
    """The coordinator calls it as listings, workers' reports and checkpoints come in.

    A split is in `lineage` as a checkpoint has it. Once started, it has a `SplitProgress` too.
    """

    def __init__(self, step: SourceStep, state: SourceState | None, *, finite: bool) -> None:
        self.step = step
        self.finite = finite
        self.lineage = Lineage(state.splits if state else {})
        time = state.watermark if state else BEFORE_TIME
        self.watermark = Watermark(time, frozenset([step.name]))
        self.held_by: str | None = None
        """The split that holds the watermark back."""
        self.newest_time = BEFORE_TIME
        self.awaits_split = False
        """It has none to read, as a watched folder between files, but is not idle yet."""
        self._no_split_since: float | None = None
        self.stops: dict[str, Raw] = {}
        self.workers: dict[str, int] = {}
        """Who reads each split that has started and is not done."""
        self.unsaved_ends: set[str] = set()
        """Splits that have ended since the last checkpoint."""
        self.unlisted_ends: set[str] = set()
        """Splits whose children may not be known yet."""
        self.waits_for: list[str] = []
        """New tables. Until they have caught up, no split starts and time stands still."""
        self.checkpoints = 0
        self._progress: dict[str, SplitProgress] = {}

    def state(self, moved: dict[str, SplitState]) -> SourceState:
        source = self.step.source
        splits = self.lineage.splits | moved
        return SourceState(source.identity, source.rewindable, splits, self.watermark.time)

    def is_finished(self) -> bool:
        # An end that is not yet checkpointed matters only if a child waits for it.
        waits = self.unsaved_ends and self.lineage.waiting()
        return self.finite and not self.workers and not waits and not self.waits_for

    def has_caught_up(self) -> bool:
        if self.finite:
            return self.is_finished()
        started = not (self.lineage.waiting() or self.unlisted_ends)
        return started and all(self._progress[split].has_caught_up for split in self.workers)

    def start(self, load: list[int]) -> Iterator[tuple[int, ReadSplit]]:
        """Give each split that may start to the worker with the fewest."""
        for split in () if self.waits_for else self.lineage.start():
            state = self.lineage.splits[split]
            if parents := [p for p in map(self.lineage.splits.get, state.parents) if p]:
                inherited = min(parent.watermark for parent in parents)
                state = replace(state, watermark=max(state.watermark, inherited))
            worker = self.workers[split] = load.index(min(load))
            load[worker] += 1
            self._no_split_since = None
            self._progress[split] = SplitProgress(state.watermark)
            yield worker, ReadSplit(self.step.name, split, state, self.stops.get(split))

    def moved(self, moved: dict[str, SplitProgress], load: list[int]) -> None:
        self._progress.update(moved)
        for split, progress in moved.items():
            # An `event_time` step may move a split's watermark after its source is done with it.
            if not progress.done or split not in self.workers:
                continue
            load[self.workers.pop(split)] -= 1
            saved = self.lineage.splits.get(split)
            if progress.ended and saved and not saved.ended:
                self.unsaved_ends.add(split)
            if progress.ended and not self.finite:
                self.unlisted_ends.add(split)

    def listed(self, splits: dict[str, SplitState], ends: set[str]) -> list[str]:
        """Take in a listing that began after `ends`. Return the splits that vanished unread."""
        gone = [split for split in self.lineage.listed(splits) if split not in self.unsaved_ends]
        self.unlisted_ends -= ends
        self._progress = {s: at for s, at in self._progress.items() if s in self.lineage.splits}
        return gone

    def checkpointed(self, moved: dict[str, SplitState]) -> None:
        self.lineage.checkpointed(moved)
        self.unsaved_ends -= {split for split, state in moved.items() if state.ended}
        self.checkpoints += 1

    def advance_time(self, wall_s: float) -> None:
        """Follow the slowest split that holds time back.

        When none does, time rests at the newest watermark seen, so that it does not matter in
        which order the splits fell idle; or follows the clock, if the user asked for that.
        """
        if self.waits_for:
            return
        splits, step = self.lineage.splits, self.step
        marks = {split: state.watermark for split, state in splits.items()}
        marks.update((split, progress.watermark) for split, progress in self._progress.items())
        holders = {split for split in self.workers if not self._progress[split].idle}
        # An ended split holds time for its children, until they have started with its watermark.
        holders |= self.unlisted_ends
        parents = {parent for child in self.lineage.waiting() for parent in splits[child].parents}
        holders.update(
            p for p in parents if p in self.unsaved_ends or (p in splits and splits[p].ended)
        )
        if self._no_split_since is None and not (self.workers or self.finite):
            self._no_split_since = wall_s
        since = self._no_split_since
        self.awaits_split = since is not None and wall_s - since < step.idle_after_s
        clock = BEFORE_TIME
        if step.follow_clock and not (self.finite or self.awaits_split):
            clock = round((wall_s - step.idle_after_s) * MICROS) - step.max_delay_micros
        holding = {split: mark for split, mark in marks.items() if split in holders}
        self.newest_time = max([self.newest_time, *marks.values()])
        self.held_by = min(holding, key=holding.__getitem__, default=None)
        time = max(self.newest_time, clock) if self.held_by is None else holding[self.held_by]
        active = frozenset([step.name] if holding or self.awaits_split else [])
        self.watermark = Watermark(max(self.watermark.time, time), active)

    def slowest_by_worker(self) -> dict[tuple[str, int], int]:
        slowest: dict[tuple[str, int], int] = {}
        for split, worker in self.workers.items():
            if (progress := self._progress[split]).reading:
                place = (self.step.name, worker)
                slowest[place] = min(progress.watermark, slowest.get(place, progress.watermark))
        return slowest
