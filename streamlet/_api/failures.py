"""What a handler is told about a failed record, and what it may decide."""

import enum
import random
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from streamlet._api.errors import ConnectorError, InvalidJob, Rejected, TransientError
from streamlet._api.times import Duration, seconds

T_co = TypeVar("T_co", covariant=True, default=Any)
T_contra = TypeVar("T_contra", contravariant=True, default=Any)

FIRST_BACKOFF_S = 0.1
MAX_BACKOFF_S = 10.0
jitter: ContextVar[Callable[[], float]] = ContextVar("jitter", default=random.random)
"""The runtime sets this to its host's chance before it asks a handler, so that a seed replays."""


class Cause(enum.Enum):
    RECORD = "record"
    """This record is at fault."""
    TRANSIENT = "transient"
    """Trying again may work."""
    DESTINATION = "destination"
    """Every record would fail, as with a denied login or an unknown topic."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a record was read."""

    source: str
    split: str
    position: str | None

    def __str__(self) -> str:
        position = "" if self.position is None else f", position {self.position}"
        return f'source "{self.source}", split {self.split}{position}'


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure(Generic[T_co]):
    record: T_co
    """The value as the step received it; bytes where decoding failed."""
    error: Exception
    cause: Cause
    step: str
    attempt: int = 1
    origin: Origin | None = None
    maybe_written: bool = False
    """The outcome is unknown, so a retry may write the record twice."""
    bad_in_a_row: int = 0
    """How many neighbouring records, this one included, had a `RECORD` failure in this step."""


class _Same(enum.Enum):
    RECORD = "<same>"


SAME = _Same.RECORD


@dataclass(frozen=True, slots=True)
class Retry:
    """Try the record again, or `record` in its place. It stays pending meanwhile."""

    after: Duration = 0
    record: object = SAME

    def __post_init__(self) -> None:
        seconds(self.after, "Retry's after")


@dataclass(frozen=True, slots=True)
class Drop:
    """Give the record up. It is counted and logged."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """Store the record, its error and its origin with the next checkpoint."""


@dataclass(frozen=True, slots=True)
class Fail:
    """Fail the job. No checkpoint passes the record."""


Decision = Retry | Drop | DeadLetter | Fail


class FailureHandler(Protocol[T_contra]):
    """A function, or an object with `__call__`, that decides what becomes of a failed record."""

    def __call__(self, failure: Failure[T_contra], /) -> Decision: ...


@dataclass(frozen=True, slots=True)
class FailurePolicy:
    """The default handler: retry what is transient, and fail when every record would."""

    on_bad_record: Decision = field(default_factory=Fail)
    _: KW_ONLY
    attempts: int = 10
    max_bad_in_a_row: int = 1000

    def __post_init__(self) -> None:
        if not isinstance(self.on_bad_record, Decision):
            raise InvalidJob(
                f"on_bad_record must be Fail(), Drop() or DeadLetter(), not {self.on_bad_record!r}"
            )
        if self.attempts < 1 or self.max_bad_in_a_row < 1:
            raise InvalidJob("FailurePolicy's attempts and max_bad_in_a_row must be at least 1")

    def __call__(self, failure: Failure[Any], /) -> Decision:
        may_retry = failure.attempt < self.attempts
        if failure.cause is Cause.TRANSIENT and may_retry:
            return Retry(after=backoff_s(failure.attempt, jitter.get()()))
        if failure.cause is Cause.RECORD and failure.bad_in_a_row <= self.max_bad_in_a_row:
            exhausted = isinstance(self.on_bad_record, Retry) and not may_retry
            return Fail() if exhausted else self.on_bad_record
        return Fail()


def backoff_s(attempt: int, draw: float, ceiling_s: float = MAX_BACKOFF_S) -> float:
    """Full-jitter exponential backoff, given a random `draw` from 0 to 1."""
    return draw * min(ceiling_s, FIRST_BACKOFF_S * 2.0 ** min(attempt - 1, 30))


def is_out_of_memory(error: BaseException) -> bool:
    """Also where a library raised an error of its own from the `MemoryError`."""
    seen: list[BaseException] = []
    while error not in seen and not isinstance(error, MemoryError):
        seen.append(error)
        error = error.__cause__ or error.__context__ or error
    return isinstance(error, MemoryError)


def _not_the_record(error: Exception) -> Cause | None:
    """The cause of an error that lies with the machine, a service or the job, wherever it rose."""
    # Only the system sets `errno`: gzip and others raise an OSError without one for bad data.
    from_system = isinstance(error, OSError) and error.errno is not None
    passing = isinstance(error, TransientError | ConnectionError | TimeoutError)
    if from_system or passing or is_out_of_memory(error):
        return Cause.TRANSIENT
    # A `Rejected` gets here only from a place that cannot take one, which is the job's fault.
    if isinstance(error, ConnectorError | InvalidJob | ImportError | Rejected):
        return Cause.DESTINATION
    return None


def blame_function(error: Exception) -> Cause:
    """The cause of an exception from one of the user's functions."""
    return Cause.TRANSIENT if isinstance(error, OSError) else blame_format(error)


def blame_format(error: Exception) -> Cause:
    """The cause of an exception from a format."""
    return _not_the_record(error) or Cause.RECORD


def blame_batch_call(error: Exception) -> Cause:
    """The cause of an exception from a service call, whose driver has its own outage errors."""
    # DB-API fixes the names of its exceptions, but each driver defines its own classes.
    names = {kind.__name__ for kind in type(error).__mro__}
    at_fault = isinstance(error, ValueError | TypeError | LookupError) or bool(
        names & {"DataError", "IntegrityError"}
    )
    return _not_the_record(error) or (Cause.RECORD if at_fault else Cause.TRANSIENT)
