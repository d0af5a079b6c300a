"""The log of calls, and the rules that make chosen calls go wrong."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

ENTRY = "PutRecordsEntry"
EVENT = "SubscribeToShardEvent"


class Refusal(Exception):
    """An error reply."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Fault(Enum):
    """What can go wrong other than an error reply."""

    HANG_UP = auto()
    """The connection closes, and nothing was done."""
    LOSE_REPLY = auto()
    """The call takes effect, and then the connection closes."""
    STALL = auto()
    """Silence until the rule is cleared."""
    EMPTY_PAGE = auto()
    """`GetRecords` returns no records, though the shard has more."""
    GARBLE = auto()
    """The reply is not JSON, or the event fails its checksum."""
    END = auto()
    """The subscription ends without an error."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """An untrue reply: the call takes effect, and `edit` changes its reply, or event, in place."""

    edit: Callable[[dict[str, Any]], object]


@dataclass(slots=True)
class LoggedCall:
    """An HTTP call, one entry of a `PutRecords` call, or one event of a subscription."""

    operation: str
    request: dict[str, Any]
    stream: str | None = None
    shard: str | None = None
    access_key: str | None = None
    region: str | None = None
    at_s: float = field(default_factory=time.monotonic)
    error: str | None = None


Effect = str | Fault | Rewrite | Callable[[LoggedCall], str | Fault | Rewrite | None]
"""An error code, a fault, a rewrite, or a function that may return one or raise a `Refusal`."""


@dataclass(slots=True)
class Rule:
    """One call of `KinesisServer.inject`, and how often it has struck."""

    point: str
    effect: Effect
    times: int | None
    after: int
    where: Callable[[LoggedCall], object] | None
    hits: int = 0
    cleared: threading.Event = field(default_factory=threading.Event)

    def clear(self) -> None:
        self.cleared.set()

    def matches(self, call: LoggedCall) -> bool:
        any_call = self.point == "*" and call.operation not in (ENTRY, EVENT)
        if self.cleared.is_set() or self.hits == self.times:
            return False
        if not (any_call or self.point == call.operation) or (self.where and not self.where(call)):
            return False
        if self.after:
            self.after -= 1
            return False
        self.hits += 1
        return True


class Faults:
    """The injected rules. Every call, entry and event goes through `apply` before it is served."""

    def __init__(self, max_logged_calls: int) -> None:
        self.rules: list[Rule] = []
        self.log: deque[LoggedCall] = deque(maxlen=max_logged_calls)
        self._lock = threading.Lock()

    def apply(self, call: LoggedCall) -> Fault | Rewrite | None:
        """Log a call and apply the first rule that claims it. The caller acts out a fault."""
        with self._lock:
            self.log.append(call)
            rule = next((rule for rule in self.rules if rule.matches(call)), None)
        if rule is None:
            return None
        effect = rule.effect(call) if callable(rule.effect) else rule.effect
        if isinstance(effect, str):
            raise Refusal(effect, f"{effect} was injected into {call.operation}")
        if effect is Fault.STALL:
            rule.cleared.wait()
            return None
        return effect
