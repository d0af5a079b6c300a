"""The promises. Each checkpoint is checked at the instant that it completes."""

from collections import Counter

from msgspec.structs import replace

from streamlet._api.errors import JobFailed
from streamlet._api.steps import KeyedStep
from streamlet._state.checkpoint_files import read_rows
from streamlet._state.layout import Layout
from streamlet._state.rows import is_entry
from streamlet._store.checkpoints import read_blobs, read_head, read_manifest, verify
from streamlet._store.dead_letters import letter_files, read_letters
from tests.simulation.streams import MAX_DELAY_S, SECOND, decode
from tests.simulation.tables import CHANGES, TABLE
from tests.simulation.transactions import load_epoch
from tests.simulation.world import Violation


class Audit:
    def __init__(self, world, model, plan, disk, on_caught_up):
        """`on_caught_up` hears of a checkpoint that holds all the input, with time moved on."""
        self._world = world
        self._model = model
        self._plan = plan
        self._disk = disk
        self._on_caught_up = on_caught_up
        self._layouts = {step.name: Layout(step) for step in plan.of(KeyedStep)}
        self._files_of = {}
        self._newest = None
        self._uncommitted = set()
        self._references = {}

    def before_change(self, name, data):
        if any(name in files for files in self._files_of.values()) and data != self._disk.read(
            name
        ):
            raise Violation(f"{name} was changed or deleted, and a kept checkpoint uses it")

    def head_changed(self):
        head, _ = read_head(self._disk)
        if not head.manifests or head.manifests[0] in self._files_of:
            return
        try:
            manifest = read_manifest(self._disk, head.manifests[0])
            verify(self._disk, manifest)
        except JobFailed as error:
            raise Violation(f"a checkpoint that does not load was published: {error}") from None
        self._files_of = {file: self._files_of.get(file, ()) for file in head.manifests}
        self._files_of[head.manifests[0]] = {head.manifests[0], *(b.file for b in manifest.blobs())}
        self._world.note(f"CHECKPOINT {manifest.number} {self._positions(manifest)}")
        self._check_succession(manifest)
        self._pin_starts(manifest)
        self._newest = manifest
        if not manifest.committed:
            self._uncommitted.add(manifest.number)
        passed = self._passed(manifest)
        self._check_contents(manifest, lambda event: (event.source, event.number) in passed)
        if self._model.live and self._has_caught_up(manifest, passed):
            self._on_caught_up(head.run)

    def exited_at(self, checkpoint):
        if checkpoint in self._uncommitted:
            raise Violation("the job exited cleanly, though its last commits were not confirmed")

    def finished(self):
        self._check_contents(replace(self._newest, committed=True), lambda event: True)
        for name, sink in self._model.sinks.items():
            _check_order(f'sink "{name}"', {event.name: event for event in sink.arrivals}.values())

    def _pin_starts(self, manifest):
        """The first checkpoint says where "latest" is, though the job may crash before it reads."""
        for name, history in self._model.histories.items():
            if history.first_wanted is None:
                splits = manifest.steps[name].splits.values()
                history.first_wanted = min(int(bytes(split.position)) for split in splits)

    def _check_succession(self, manifest):
        previous = self._newest
        if manifest.number != (previous.number + 1 if previous else 0):
            raise Violation(f"checkpoint {manifest.number} does not follow the one before")
        for name in (*self._model.histories, *self._layouts) if previous else ():
            if manifest.steps[name].watermark < previous.steps[name].watermark:
                raise Violation(f'the watermark of "{name}" went back')

    def _check_contents(self, manifest, is_due):
        accepted, given_up = self._reference()
        for name, sink in self._model.sinks.items():
            found = list(sink.visible)
            if sink.transactional and not manifest.committed:
                for _, data in read_blobs(self._disk, manifest.steps[name].prepared):
                    found += load_epoch(data).log
            _compare(
                f'sink "{name}"',
                found,
                accepted[name],
                is_due,
                may_be_ahead=not sink.transactional,
                may_repeat=not sink.transactional and self._world.may_duplicate,
            )
        for name in self._model.tallies:
            rows = self._rows(manifest, name)
            found = [event for id, row in rows for event in self._events_in(name, id, row)]
            _compare(f'the state of "{name}"', found, accepted[name], is_due)
            _check_order(f'"{name}"', found)
        if table := self._model.table:
            found = [self._layouts[TABLE].values.decode(r) for _, r in self._rows(manifest, TABLE)]
            table.check_stored(manifest.number, found, is_due)

        letters = {name: [] for name in given_up}
        for file in letter_files(self._disk):
            for letter in read_letters(self._disk, file):
                step = letter.step.rpartition(":")[2]
                if "injected" not in letter.error.message:
                    raise Violation(f'"{letter.step}" dead-lettered a good record: {letter.error}')
                letters[step].append(decode(letter.payload_bytes()))
        kept = self._model.failures.fate == "dead-letter"
        for name, found in letters.items():
            if found or (kept and given_up[name]):
                _compare(f'the dead letters of "{name}"', found, given_up[name] * kept, is_due)

    def _rows(self, manifest, step):
        for rows in read_rows(self._disk, manifest.steps[step]):
            yield from zip(*rows, strict=True)

    def _events_in(self, step, id, row):
        """A MapState has a row for each event, and one that counts them."""
        layout = self._layouts[step]
        if layout.is_map:
            return [layout.values.decode(row)] if is_entry(id) else []
        return layout.values.decode(row)

    def _reference(self):
        """What each step takes in over the whole job, and what it gives up on."""
        model = self._model
        starts = tuple(history.first_wanted for history in model.histories.values())
        if starts not in self._references:
            accepted, given_up, emitted = {}, {}, {}
            for node in model.nodes:
                events = [event for before in node.inputs for event in emitted[before]]
                if history := model.histories.get(node.name):
                    events = history.wanted(history.events)
                accepted[node.name], given_up[node.name] = [], []
                for event in events:
                    bad = node.guarded and model.failures.is_given_up(node.name, event)
                    (given_up if bad else accepted)[node.name].append(event)
                sides = map(emitted.get, node.inputs) if node.has_sides else [accepted[node.name]]
                emitted[node] = node.model(*sides)
            self._references[starts] = accepted, given_up
        return self._references[starts]

    def _positions(self, manifest):
        return " ".join(
            f"{split}={'END' if state.ended else int(bytes(state.position))}"
            for name in self._model.histories
            for split, state in manifest.steps[name].splits.items()
        )

    def _passed(self, manifest):
        """The records that a restore from this checkpoint would not read again."""
        passed = set()
        for name, history in self._model.histories.items():
            for shard in history.shards.values():
                state = manifest.steps[name].splits.get(shard.id)
                ended = state.ended if state else shard.id in history.aged_out
                position = int(bytes(state.position)) if state else 0
                passed.update(
                    (name, e.number) for e in shard.events if ended or e.number < position
                )
        return passed

    def _has_caught_up(self, manifest, passed):
        histories = self._model.histories.values()
        if len(passed) < sum(len(history.events) for history in histories):
            return False
        # A drain fires every window, and so would hide a watermark that is stuck.
        timed = [history for history in histories if history.name != CHANGES]
        due = min(map(self._least_watermark, timed)) if self._model.timed else 0
        steps = self._layouts.keys() - {TABLE}
        return not due or all(manifest.steps[name].watermark >= due for name in steps)

    def _least_watermark(self, history):
        good = set(self._reference()[0][history.name])
        newest = [
            max((e.at - MAX_DELAY_S * SECOND for e in shard.events if e in good), default=0)
            for shard in history.open_shards()
        ]
        return max(newest) if self._model.idles else min(newest)


def _compare(what, found, expected, is_due, *, may_be_ahead=False, may_repeat=False):
    counts = Counter(event.name for event in found)
    expected = {event.name: event for event in expected}
    problems = {
        "missing": [name for name, e in expected.items() if name not in counts and is_due(e)],
        "unexpected": [name for name in counts if name not in expected],
        "duplicated": [] if may_repeat else [name for name in counts if counts[name] > 1],
        "ahead of the checkpoint": [
            event.name for event in found if event.source and not (may_be_ahead or is_due(event))
        ],
    }
    if lines := [f"{kind}: {' '.join(sorted(names))}" for kind, names in problems.items() if names]:
        raise Violation(f"in {what}, {'; '.join(lines)}")


def _check_order(what, events):
    """A key's records that took the same path keep their order, through splits and merges too."""
    newest = {}
    for event in events:
        lane = (event.source, event.key, event.path)
        if event.source and event.number < newest.get(lane, -1):
            raise Violation(f"{what} got {event.name} after a later record of key {event.key}")
        newest[lane] = event.number
