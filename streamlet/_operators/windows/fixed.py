"""Tumbling and sliding windows."""

from datetime import UTC
from typing import Any

from streamlet._api.steps import FoldStep
from streamlet._operators.operator import Environment
from streamlet._operators.windows.fold import Fold
from streamlet._state.cache import ABSENT


class FixedWindows(Fold):
    """A key's value is a dict of its windows' states, by their ends."""

    def __init__(self, step: FoldStep, env: Environment) -> None:
        super().__init__(step, env)
        window = self._window
        self._size, self._offset = window._size, window._offset
        self._fires_once = not (step.emit_every_micros or step.lateness_micros)
        self._is_plain = self._fires_once and window._every == window._size and window._zone is UTC

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        windows = self.state.edit(key)
        if windows is ABSENT:
            windows = {}
        # Nearly every record of a plain tumbling job finds its one window there, with its timer.
        elif self._is_plain:
            end = time - (time - self._offset) % self._size + self._size
            if end in windows and end > self.watermark:
                windows[end] = self._fold(windows[end], value)
                return

        ends, folded = self._window._ends(time), {}
        for end in ends:
            if end > self._closed:
                folded[end] = self._fold(windows.get(end, ABSENT), value)
        if len(folded) < len(ends):
            self._late.append((time, value))
        # An open window has its timer already, and needs no more if it fires only once.
        has_timers = self._fires_once and time >= self.watermark
        changed = [end for end in reversed(folded) if not (has_timers and end in windows)]
        if folded:
            windows.update(folded)
            self.state.put(key, windows)
        for end in changed:
            self._changed(key, end)

    def _window_at(self, key: Any, end: int) -> tuple[int, Any]:
        return self._window._start(end), self.state.get(key)[end]

    def _drop(self, key: Any, end: int) -> None:
        # After a rewind a window fires again, and its cleanup may then find it gone.
        if (windows := self.state.edit(key)) is not ABSENT:
            windows.pop(end, None)
        if not windows:
            self.state.delete(key)
