"""The graph that the fluent API builds."""

import enum
import inspect
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from streamlet._api.errors import InvalidJob, is_user_code
from streamlet._api.failures import FailureHandler
from streamlet._api.sinks import Sink
from streamlet._api.sources import Source
from streamlet._api.windows import Window

Function = Callable[..., Any]
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")


MAIN, LATE = "main", "late"
"""Output ports. Every step but a sink has `MAIN`."""


class Routing(enum.Enum):
    """Which workers get a record that leaves a step."""

    FORWARD = "the one that it is on"
    BY_KEY = "the one that owns its key"
    TO_ALL = "every one"


class Edge(NamedTuple):
    """From an output port of `step` to an input port of the step that has it among its `inputs`."""

    step: "Step"
    output: str = MAIN
    input: int = 0
    routing: Routing = Routing.FORWARD

    @property
    def label(self) -> str:
        return self.step.name if self.output == MAIN else f"{self.step.name}.{self.output}"


def user_line() -> str:
    frame = inspect.currentframe()
    while frame and not is_user_code(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"


@dataclass(eq=False, kw_only=True)
class Step:
    """What the user asked for. Each worker builds an `Operator` from it, which does the work."""

    kind: str
    name: str
    inputs: tuple[Edge, ...] = ()
    on_failure: FailureHandler | None = None
    where: str = field(default_factory=user_line)


@dataclass(eq=False, kw_only=True)
class SourceStep(Step):
    source: Source
    with_records: bool
    event_time: Function | None
    max_delay_micros: int
    idle_after_s: float
    follow_clock: bool


@dataclass(eq=False, kw_only=True)
class FunctionStep(Step):
    """A `map`, `filter`, `flat_map` or `key_by`."""

    function: Function


@dataclass(eq=False, kw_only=True)
class MapBatchStep(Step):
    function: Function
    max_size: int
    max_wait_s: float
    concurrency: int


@dataclass(eq=False, kw_only=True)
class KeyedStep(Step):
    function: Function
    state_type: Any
    initial: Callable[[], Any] | None
    migrate: Function | None


@dataclass(eq=False, kw_only=True)
class ProcessStep(KeyedStep):
    on_timer: Function | None
    ttl_micros: int | None


@dataclass(eq=False, kw_only=True)
class FoldStep(KeyedStep):
    window: Window
    merge: Function | None


@dataclass(eq=False, kw_only=True)
class SinkStep(Step):
    sink: Sink


StepT = TypeVar("StepT", bound=Step)


class Graph:
    """A job's steps, each after its inputs."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._uses: Counter[str] = Counter()

    def add(self, step: StepT) -> StepT:
        check_function(step.on_failure, "on_failure", "failure", optional=True)
        self.steps.append(step)
        return step

    def name_for(self, kind: str, function: Function | None = None) -> str:
        """Name a step that has no id, as `map:parse` or `map:2`. No id has a colon."""
        label = getattr(function, "__name__", "")
        stem = f"{kind}:{label}" if label.isidentifier() else kind
        self._uses[stem] += 1
        return stem if stem != kind and self._uses[stem] == 1 else f"{stem}:{self._uses[stem]}"


def check_name(name: str, what: str) -> str:
    """Names end up in paths and in Kafka's ids, so they keep to what is safe in both."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidJob(
            f"{name!r} cannot be {what}: use up to 100 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )
    return name


def check_function(
    function: object, what: str, *arguments: str, optional: bool = False, may_be_async: bool = False
) -> None:
    """Refuse what cannot be called with as many `arguments`, which are named for the message."""
    if optional and function is None:
        return
    if not callable(function):
        raise InvalidJob(f"{what} needs a function, not {function!r}")
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    if is_async and not may_be_async:
        raise InvalidJob(f"{what} cannot take an async function: only map_batch can")
    try:
        # A decorator may supply some of the arguments, so it is the wrapper that counts.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Many built-ins have no signature.
    try:
        signature.bind(*arguments)
    except TypeError:
        name = getattr(function, "__name__", type(function).__name__)
        takes, given = ", ".join(signature.parameters), ", ".join(arguments)
        raise InvalidJob(
            f"{what} ({user_line()}) calls its function with ({given}), but {name} takes "
            f"({takes}): make it take ({given}), and give any other parameter a default"
        ) from None


def check_count(count: int, what: str, least: int = 1, most: int = 10**9) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not least <= count <= most:
        raise InvalidJob(f"{what} must be a whole number from {least} to {most}, not {count!r}")
    return count
