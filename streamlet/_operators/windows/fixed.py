"""Tumbling and sliding windows."""

from typing import Any

from streamlet._operators.windows.fold import Fold
from streamlet._state.cache import ABSENT


class FixedWindows(Fold):
    """State is kept by window: its namespace is the window's end."""

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        state, size, every = self.state, self._window._size, self._window._every
        end = time - time % every + size
        # Nearly every record of a tumbling job finds its one window open.
        if every == size and (held := state.get(key, end)) is not ABSENT:
            state.put(key, self._fold(held, value), end)
            return

        ends = range(end, time, -every)
        before = {end: state.get(key, end) for end in ends if end > self.watermark}
        after = {end: self._fold(held, value) for end, held in before.items()}
        if len(after) < len(ends):
            self._late.append((time, value))
        for end, folded in after.items():
            state.put(key, folded, end)
            if before[end] is ABSENT:
                state.set_timer(key, end - 1)

    def _on_timer(self, key: Any, time: int) -> None:
        end = time + 1
        self._close(key, end - self._window._size, end, self.state.get(key, end))
        self.state.delete(key, end)
