"""The coordinator's view of one source: who reads each split, and how far it is. No I/O."""

from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from streamlet._api.steps import SourceStep
from streamlet._api.times import BEFORE_TIME, MICROS
from streamlet._coordinator.lineage import Lineage
from streamlet._dataflow.elements import Watermark
from streamlet._dataflow.messages import Read, Standing
from streamlet._dataflow.watermarks import SourceTime
from streamlet._store.manifest import SourceState, SplitState


class Splits:
    def __init__(self, step: SourceStep, state: SourceState | None, *, finite: bool) -> None:
        self.step = step
        self.finite = finite
        self.lineage = Lineage(state.splits if state else {})
        time = state.watermark if state else BEFORE_TIME
        self.time = SourceTime(step.name, Watermark(time, frozenset([step.name])))
        self.stops: dict[str, Raw] = {}
        self.workers: dict[str, int] = {}
        """Who reads each split that has started and is not done."""
        self.unsaved_ends: set[str] = set()
        self.unlisted_ends: set[str] = set()
        """Splits whose children may not be known yet."""
        self.checkpoints = 0
        self._standings: dict[str, Standing] = {}

    def state(self, moved: dict[str, SplitState]) -> SourceState:
        source = self.step.source
        splits = self.lineage.splits | moved
        return SourceState(source.identity, source.rewindable, splits, self.time.watermark.time)

    def is_finished(self) -> bool:
        # An end that is not yet checkpointed matters only if a child waits for it.
        waits = self.unsaved_ends and self.lineage.waiting()
        return self.finite and not self.workers and not waits

    def start(self, load: list[int]) -> Iterator[tuple[int, Read]]:
        """Give each split that may start to the worker with the fewest."""
        for split in self.lineage.start():
            state = self.lineage.splits[split]
            if parents := [p for p in map(self.lineage.splits.get, state.parents) if p]:
                inherited = min(parent.watermark for parent in parents)
                state = replace(state, watermark=max(state.watermark, inherited))
            worker = self.workers[split] = load.index(min(load))
            load[worker] += 1
            self._standings[split] = Standing(state.watermark, False, False, False, False)
            yield worker, Read(self.step.name, split, state, self.stops.get(split))

    def moved(self, standings: dict[str, Standing], load: list[int]) -> None:
        self._standings.update(standings)
        for split, standing in standings.items():
            if standing.done:
                load[self.workers.pop(split)] -= 1
            if (
                standing.ended
                and split in self.lineage.splits
                and not self.lineage.splits[split].ended
            ):
                self.unsaved_ends.add(split)
            if standing.ended and not self.finite:
                self.unlisted_ends.add(split)

    def listed(self, splits: dict[str, SplitState], ends: set[str]) -> list[str]:
        """Take in a listing that began after `ends`. Return the splits that vanished unread."""
        gone = [split for split in self.lineage.listed(splits) if split not in self.unsaved_ends]
        self.unlisted_ends -= ends
        self._standings = {s: at for s, at in self._standings.items() if s in self.lineage.splits}
        return gone

    def checkpointed(self, moved: dict[str, SplitState]) -> None:
        self.lineage.checkpointed(moved)
        self.unsaved_ends -= {split for split, state in moved.items() if state.ended}
        self.checkpoints += 1

    def advance_time(self, wall_s: float) -> None:
        splits, step = self.lineage.splits, self.step
        marks = {split: state.watermark for split, state in splits.items()}
        marks.update((split, standing.watermark) for split, standing in self._standings.items())
        holders = {split for split in self.workers if not self._standings[split].idle}
        # An ended split holds time for its children, until they have started with its watermark.
        holders |= self.unlisted_ends
        parents = {parent for child in self.lineage.waiting() for parent in splits[child].parents}
        holders.update(
            p for p in parents if p in self.unsaved_ends or (p in splits and splits[p].ended)
        )
        clock = BEFORE_TIME
        if step.follow_clock and not self.finite:
            clock = round((wall_s - step.idle_after_s) * MICROS) - step.max_delay_micros
        holding = {split: mark for split, mark in marks.items() if split in holders}
        self.time.advance(holding, max(marks.values(), default=BEFORE_TIME), clock)

    def slowest_by_worker(self) -> dict[tuple[str, int], int]:
        slowest: dict[tuple[str, int], int] = {}
        for split, worker in self.workers.items():
            if (standing := self._standings[split]).reading:
                place = (self.step.name, worker)
                slowest[place] = min(standing.watermark, slowest.get(place, standing.watermark))
        return slowest
