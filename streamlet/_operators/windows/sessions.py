"""Session windows."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Any

from streamlet._operators.windows.fold import Fold
from streamlet._state.cache import ABSENT


class SessionWindows(Fold):
    """A key's value is `(start, end, value)` for each of its open sessions, in order."""

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        state, start, end = self.state, time, time + self._window._gap
        sessions = [] if (held := state.get(key)) is ABSENT else held
        first = bisect_right(sessions, start, key=itemgetter(1))
        last = bisect_left(sessions, end, key=itemgetter(0))
        joined = sessions[first:last]
        # Behind the watermark a record may belong to a session that has closed, so it is late
        # unless an open one covers it.
        if time < self.watermark and not (joined and joined[0][0] <= time):
            self._late.append((time, value))
            return

        folded = self._fold(joined[0][2] if joined else ABSENT, value)
        for _, _, later in joined[1:]:
            folded = self._merge(folded, later)
        for old_start, old_end, _ in joined:
            start, end = min(start, old_start), max(end, old_end)
            state.cancel_timer(key, old_end - 1)
        sessions[first:last] = [(start, end, folded)]
        state.put(key, sessions)
        state.set_timer(key, end - 1)

    def _on_timer(self, key: Any, time: int) -> None:
        sessions = self.state.get(key)
        self._close(key, *sessions.pop(0))
        if sessions:
            self.state.put(key, sessions)
        else:
            self.state.delete(key)
