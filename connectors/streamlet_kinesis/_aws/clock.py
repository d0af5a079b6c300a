"""The service's time, since retention and timestamps follow its clock and not ours."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_DATE_SLACK_S = 2.0  # A Date header is cut to whole seconds, and servers cache it for one more.


class ServiceClock:
    """The local clock while the replies' Date headers agree with it, and else their time."""

    def __init__(self) -> None:
        self._offsets_s = (0.0, 0.0)

    def observe(self, date: str | None, sent_s: float, received_s: float) -> None:
        try:
            date_s = parsedate_to_datetime(date or "").timestamp()
        except ValueError:
            return
        if date_s <= received_s and sent_s < date_s + 1:
            self._offsets_s = (0.0, 0.0)
        else:
            self._offsets_s = (date_s - received_s, date_s + _DATE_SLACK_S - sent_s)

    def now_s(self) -> float:
        """The service's time is this or a little later."""
        return time.time() + self._offsets_s[0]

    def at_most_s(self) -> float:
        """The service's time is this or a little earlier."""
        return time.time() + self._offsets_s[1]


def readable(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
