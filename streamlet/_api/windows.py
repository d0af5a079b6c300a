"""The kinds of event-time window. Bounds count from the Unix epoch; an end is exclusive."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from streamlet._api.errors import InvalidJob, user_line
from streamlet._api.times import MICROS, Duration, duration_micros, signed_micros, to_micros

K = TypeVar("K")
S = TypeVar("S")

MAX_OVERLAP = 10_000
DAY_MICROS = 86400 * MICROS


class WindowResult(
    msgspec.Struct, Generic[K, S], frozen=True, omit_defaults=True, repr_omit_defaults=True
):
    """A key's window and its value. `start` and `end` are in the window's zone, or else UTC."""

    key: K
    start: datetime
    end: datetime
    value: S
    early: bool = False
    """The window is still open: this is a result of `emit_every`. Formats leave out a false one."""


class Fixed:
    """Windows whose bounds do not depend on the records."""

    _zone: tzinfo = UTC

    def __init__(self, size: Duration, every: Duration, offset: Duration) -> None:
        self._size = duration_micros(size, "a window's size", allow_zero=False)
        self._every = duration_micros(every, "a window's every", allow_zero=False)
        self._offset = signed_micros(offset, "a window's offset") % self._every

    def _ends(self, time: int) -> Sequence[int]:
        """Of the windows that hold `time`, latest first."""
        if self._zone is not UTC:
            return [self._local_bounds(time)[1]]
        return range(time - (time - self._offset) % self._every + self._size, time, -self._every)

    def _start(self, end: int) -> int:
        return end - self._size if self._zone is UTC else self._local_bounds(end - 1)[0]

    def _local_bounds(self, time: int) -> tuple[int, int]:
        """`start` is a reading of the zone's clocks. Taken as UTC, it is at most a day out."""
        start = time - (time - self._offset) % self._size
        while _instant_of(start, self._zone) > time:
            start -= self._size
        while _instant_of(start + self._size, self._zone) <= time:
            start += self._size
        return _instant_of(start, self._zone), _instant_of(start + self._size, self._zone)

    def _options(self) -> str:
        offset = f", offset={format_seconds(self._offset)}" if self._offset else ""
        return offset + ("" if self._zone is UTC else f", zone='{self._zone}'")


class Sliding(Fixed):
    """Windows of `size` that start `every` so often, so that a record falls in several."""

    def __init__(self, size: Duration, *, every: Duration, offset: Duration = 0) -> None:
        super().__init__(size, every, offset)
        if not self._every <= self._size <= self._every * MAX_OVERLAP:
            raise InvalidJob(
                f"{self!r} would leave gaps, or put a record in over {MAX_OVERLAP} windows: "
                f"choose an every from size / {MAX_OVERLAP} to size"
            )

    def __repr__(self) -> str:
        size, every = format_seconds(self._size), format_seconds(self._every)
        return f"Sliding({size}, every={every}{self._options()})"


class Tumbling(Fixed):
    """Back-to-back windows of `size`. In a `zone`, whole days run from local midnight."""

    def __init__(self, size: Duration, *, offset: Duration = 0, zone: str | None = None) -> None:
        super().__init__(size, size, offset)
        if zone is None:
            return
        try:
            self._zone = ZoneInfo(str(zone))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidJob(
                f"Tumbling ({user_line()}) knows no time zone {zone!r}: give a name such as "
                '"America/New_York", and if this system has none, run `pip install tzdata`'
            ) from None
        if self._size % DAY_MICROS:
            raise InvalidJob(
                f"{self!r} ({user_line()}) has a zone, so its size must be whole days: "
                "for shorter windows leave the zone out, and shift them with offset="
            )

    def __repr__(self) -> str:
        return f"Tumbling({format_seconds(self._size)}{self._options()})"


class Session:
    """A key's window lasts until it has had no record for `gap`."""

    _zone = UTC

    def __init__(self, gap: Duration) -> None:
        self._gap = duration_micros(gap, "a session's gap", allow_zero=False)

    def __repr__(self) -> str:
        return f"Session({format_seconds(self._gap)})"


Window = Tumbling | Sliding | Session


@lru_cache(maxsize=256)
def _instant_of(local_micros: int, zone: tzinfo) -> int:
    """When the zone's clocks first show that time. One that they skip is read by the old offset."""
    return to_micros(datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=local_micros))


def format_seconds(micros: int) -> str:
    # Checkpoints store a window's repr, to notice when it changes.
    return f"{micros / MICROS:.6f}".rstrip("0").rstrip(".")
