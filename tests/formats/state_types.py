"""A value of each type that state can have."""

import enum
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Literal, NamedTuple, TypedDict
from uuid import UUID

import msgspec


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Opened(msgspec.Struct, tag=True):
    by: str


class Closed(msgspec.Struct, tag=True):
    by: str


class Point(msgspec.Struct, array_like=True, frozen=True):
    x: int
    y: int = 0


class Route(msgspec.Struct, rename="camel", omit_defaults=True):
    first_stop: Point
    rest: "Route | None" = None


class Range(NamedTuple):
    low: int
    high: int


class Totals(TypedDict):
    count: int


@dataclass
class Profile:
    flag: bool = False
    extremes: tuple[int, int] = (0, 0)
    floats: tuple[float, ...] = ()
    text: str = ""
    raw: bytes = b""
    buffer: bytearray = field(default_factory=bytearray)
    price: Decimal | None = None
    uuid: UUID | None = None
    times: list[datetime] = field(default_factory=list)
    day: date | None = None
    hour: time | None = None
    wait: timedelta | None = None
    colour: Colour | None = None
    level: Level | None = None
    mode: Literal["on", "off"] = "off"
    seen: set[int] = field(default_factory=set)
    tags: frozenset[str] = frozenset()
    by_pair: dict[tuple[str, int], list[int | None]] = field(default_factory=dict)
    changes: list[Opened | Closed] = field(default_factory=list)
    route: Route | None = None
    range: Range | None = None
    totals: Totals | None = None
    missing: str | None = "a default"
    given_an_int: float = 0.0
    given_a_tuple: list[int] = field(default_factory=list)


NAIVE = datetime(2024, 3, 1, 23, 30)  # noqa: DTZ001
IN_UTC = datetime(2024, 3, 2, 4, 30, 0, 1, tzinfo=UTC)
PROFILE = Profile(
    flag=True,
    extremes=(-(2**63), 2**64 - 1),
    floats=(0.1, -0.0, float("inf")),
    text="café",
    raw=b"\x00\xff",
    buffer=bytearray(b"\xfe"),
    price=Decimal("1.10"),
    uuid=UUID(int=2),
    times=[NAIVE, IN_UTC, IN_UTC.astimezone(timezone(timedelta(hours=-5)))],
    day=date(2024, 2, 29),
    hour=time(1, 2, 3),
    wait=timedelta(days=1, microseconds=1),
    colour=Colour.RED,
    level=Level.HIGH,
    mode="on",
    seen={1, 2},
    tags=frozenset({"a"}),
    by_pair={("a", 1): [1, None]},
    changes=[Opened("ann"), Closed("bob")],
    route=Route(Point(1), Route(Point(2, 3))),
    range=Range(1, 2),
    totals={"count": 1},
    missing=None,
    given_an_int=3,
    given_a_tuple=(1, 2),
)
RESTORED_PROFILE = replace(
    PROFILE, times=[NAIVE, IN_UTC, IN_UTC], given_an_int=3.0, given_a_tuple=[1, 2]
)
"""Format 1 holds no UTC offset, and a value comes back as the type that its field declares."""

STATES = {
    # A step's id: its state's type, what is stored, and what comes back.
    "profile": (Profile, PROFILE, RESTORED_PROFILE),
    "tagged": (Opened | Closed | None, Closed("ann"), Closed("ann")),
    "mapping": (dict[int, set[int]], {1: {2}}, {1: {2}}),
    "number": (float, 1, 1.0),
}
