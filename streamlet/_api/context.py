"""What `process` and its timers can see and change."""

from datetime import datetime
from typing import Protocol, TypeVar

from streamlet._api.times import Instant

K_co = TypeVar("K_co", covariant=True)
S = TypeVar("S")


class Context(Protocol[K_co, S]):
    """One key's state and timers. Changes apply when the function returns."""

    @property
    def key(self) -> K_co: ...

    @property
    def state(self) -> S:
        """Read it, assign it, or change it in place. A new key starts with a fresh one."""

    @state.setter
    def state(self, value: S) -> None: ...

    @property
    def timestamp(self) -> datetime:
        """The record's event time, which its source must set, or the time a timer was set for."""

    @property
    def watermark(self) -> datetime:
        """No more records are expected from before this time."""

    def timer(self, at: Instant) -> None:
        """Call `on_timer` once the watermark has passed `at`. A key has one timer for each time."""

    def cancel_timer(self, at: Instant) -> None: ...

    @property
    def now(self) -> datetime:
        """The time on the worker's clock."""

    def clock_timer(self, at: Instant) -> None:
        """Call `on_clock_timer` once the clock has reached `at`, whether or not records come."""

    def cancel_clock_timer(self, at: Instant) -> None: ...

    def clear(self) -> None:
        """Drop the key's state and timers."""
