"""Saves a step's `State` into a checkpoint, and restores it from one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from streamlet._api.errors import JobFailed, printable, report
from streamlet._api.steps import FoldStep, KeyedStep
from streamlet._api.times import BEFORE_TIME
from streamlet._api.windows import Session
from streamlet._state.checkpoint_files import GroupCodec
from streamlet._state.state import State
from streamlet._store.manifest import KeyedState

MAX_STATE_FILES = 16
"""Groups are written again, though unchanged, rather than keep more files than this alive."""


class StateSnapshots:
    """`restore` is called at most once, before any record, and `take` at each barrier."""

    def __init__(self, step: KeyedStep) -> None:
        self._name = step.name
        self._window = step.window if isinstance(step, FoldStep) else None
        self._file_of: dict[int, object] = {}
        stored: Any = step.state_type
        if isinstance(self._window, Session):
            stored = list[tuple[int, int, stored]]
        elif self._window:
            stored = dict[int, stored]
        self.codec = GroupCodec(stored)

    def restore(
        self, state: State, stored: KeyedState, parts: Iterable[tuple[int, memoryview]]
    ) -> None:
        watermark = stored.watermark if stored.watermark > BEFORE_TIME else None
        for number, data in parts:
            try:
                group = self.codec.decode(data)
            except ValueError as error:
                problem = printable(f'the state of "{self._name}" does not fit its type: {error}')
                fix = f"undo the change, or to go on without it pass --drop-state {self._name}"
                raise JobFailed(report(problem, fix)) from None
            state.restore(
                number, replace(group, values=self._by_namespace(group.values)), watermark
            )
            self._file_of[number] = stored.groups[number].file

    def take(self, state: State, checkpoint: int) -> dict[int, bytes]:
        """The groups that have changed. One that is now empty has no bytes."""
        if len(set(self._file_of.values())) >= MAX_STATE_FILES:
            state.changed.update(self._file_of)
        parts = {}
        for number in sorted(state.changed):
            group = replace(state.groups[number], values=self._by_key(state.groups[number].values))
            try:
                parts[number] = self.codec.encode(group) if group else b""
            except ValueError as error:
                problem = f'"{self._name}" holds state that would not load again: {error}'
                fix = "make the value fit the type given as state=, or widen that type"
                raise JobFailed(report(problem, fix)) from None
            self._file_of[number] = checkpoint
            if not group:
                del self._file_of[number]
        state.changed.clear()
        return parts

    def _by_key(self, tables: dict[Any, Any]) -> dict[Any, Any]:
        values: dict[Any, Any] = tables.get(None, {})
        if isinstance(self._window, Session):
            return {
                key: [by_start[s] for s in sorted(by_start)] for key, by_start in values.items()
            }
        return _transposed(tables) if self._window else values

    def _by_namespace(self, values: dict[Any, Any]) -> dict[Any, Any]:
        if isinstance(self._window, Session):
            return {None: {key: {s[0]: s for s in sessions} for key, sessions in values.items()}}
        return _transposed(values) if self._window else {None: values}


def _transposed(rows: dict[Any, dict[Any, Any]]) -> dict[Any, dict[Any, Any]]:
    columns: dict[Any, dict[Any, Any]] = {}
    for row, cells in rows.items():
        for column, cell in cells.items():
            columns.setdefault(column, {})[row] = cell
    return columns
