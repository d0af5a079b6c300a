"""Session windows."""

from typing import Any

from streamlet._operators.windows.fold import Fold


class SessionWindows(Fold):
    """Each open session of a key is `(start, end, value)`, with its start as the subkey."""

    def _on_record(self, port: int, key: Any, time: int, value: Any) -> None:
        state, start, end = self.state, time, time + self._window._gap
        joined = [
            session for _, session in state.scan(key) if session[0] < end and start < session[1]
        ]
        # Behind the watermark a record may belong to a session that has closed, so it is late
        # unless an open one covers it.
        if time < self.watermark and not (joined and joined[0][0] <= time):
            self._late.append((time, value))
            return

        folded = self._function(joined[0][2] if joined else self._initial(), value)
        for _, _, later in joined[1:]:
            folded = self._merge(folded, later)
        for old_start, old_end, _ in joined:
            start, end = min(start, old_start), max(end, old_end)
            state.delete(key, subkey=old_start)
            state.cancel_timer(key, old_end - 1)
        state.put(key, (start, end, folded), subkey=start)
        state.set_timer(key, end - 1)

    def _on_timer(self, key: Any, time: int) -> None:
        start, session = self.state.scan(key)[0]
        self._close(key, *session)
        self.state.delete(key, subkey=start)
