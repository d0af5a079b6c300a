"""Merges each keyed step's layers in the background, so that they stay few and small."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from streamlet._api.errors import JobFailed
from streamlet._coordinator.submission import Submission
from streamlet._scheduler.tasks import Task, until
from streamlet._state.checkpoint_files import Cursor, encode_file
from streamlet._store.checkpoints import file_name
from streamlet._store.manifest import KeyedState, Layer, Manifest, StateFile

FAN_IN = 8
FULL_MERGE_SHARE = 0.75
DELETED_SHARE = 0.25
MANY_LAYERS = 24
MAX_LAYERS = 48
"""At this many, the next checkpoint does not begin until a merge has finished."""


def first_to_merge(layers: Sequence[Layer]) -> int | None:
    """The layers from this one on should become one. Each row is rewritten only a few times."""
    if not layers:
        return None
    sizes = [layer.size_bytes for layer in layers]
    deletions = sum(file.deletions for layer in layers for file in layer.files)
    oldest_rows = sum(file.rows for file in layers[0].files)
    if sum(sizes[1:]) >= FULL_MERGE_SHARE * sizes[0] or deletions >= DELETED_SHARE * oldest_rows:
        return 0
    for first in range(1, len(layers)):
        if sum(sizes[first:]) >= FAN_IN * sizes[first]:
            return first
    return MANY_LAYERS // 2 if len(layers) >= MANY_LAYERS else None


@dataclass
class _Merge:
    layers: tuple[Layer, ...]
    first: int
    folder: str
    """Its own, since a sweep must also spare the drafts that a store puts beside a file."""
    result: tuple[Layer, ...] | None = None


class Merger:
    """After each checkpoint the coordinator calls `plan`, and `apply` on the next manifest.

    A merge's files belong to no checkpoint until then, so a crash or a takeover only leaves files
    for a later sweep. They are numbered above the newest checkpoint, which keeps them from the
    sweep of an earlier owner that is still running.
    """

    def __init__(self, submit: Submission, owner: str) -> None:
        self._submit = submit
        self._owner = owner
        self._merges: dict[str, _Merge] = {}

    def plan(self, newest: Manifest) -> None:
        for name, state in _keyed(newest):
            if name not in self._merges and (first := first_to_merge(state.layers)) is not None:
                folder = file_name(newest.number + 1, f"{self._owner}-{name}-merged", "")
                self._merges[name] = _Merge(state.layers[first:], first, folder)
                self._submit.host.wake()

    def in_progress(self) -> tuple[str, ...]:
        return tuple(merge.folder for merge in self._merges.values())

    def is_far_behind(self, newest: Manifest) -> bool:
        long = (name for name, state in _keyed(newest) if len(state.layers) >= MAX_LAYERS)
        return any(name in self._merges and self._merges[name].result is None for name in long)

    def apply(self, name: str, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        """Put a finished merge in the place of its layers. One whose layers are gone is dropped."""
        if merge := self._merges.get(name):
            end = merge.first + len(merge.layers)
            if layers[merge.first : end] != merge.layers:
                del self._merges[name]
            elif merge.result is not None:
                del self._merges[name]
                return layers[: merge.first] + merge.result + layers[end:]
        return layers

    def run(self, name: str) -> Task[None]:
        """One step's merges, one after another."""
        while True:
            yield from until(lambda: name in self._merges and self._merges[name].result is None)
            merge = self._merges[name]
            try:
                merge.result = yield from self._merge(name, merge)
            except JobFailed:
                if self._merges.get(name) is merge:
                    raise  # Otherwise it was dropped, and a sweep may have taken its layers.
            self._submit.host.wake()

    def _merge(self, name: str, merge: _Merge) -> Task[tuple[Layer, ...]]:
        calls, state = self._submit.calls, KeyedState("", merge.layers)
        # A deletion must stay for as long as an older layer may hold its key.
        cursor = Cursor(calls.store, state, with_deletions=merge.first > 0)
        schema = {path: kind for layer in merge.layers for path, kind in layer.schema.items()}
        files: list[StateFile] = []
        for index in count():
            rows = yield from calls.call(
                partial(cursor.take, self._submit.options.state_file_bytes)
            )
            if not rows.ids or self._merges.get(name) is not merge:
                break
            file, data = encode_file(f"{merge.folder}{index}.state", rows, schema)
            yield from calls.call(partial(calls.store.write, file.blob.file, data))
            files.append(file)
        return (Layer(tuple(files), schema),) if files else ()


def _keyed(manifest: Manifest) -> Iterator[tuple[str, KeyedState]]:
    return (
        (name, state) for name, state in manifest.steps.items() if isinstance(state, KeyedState)
    )
