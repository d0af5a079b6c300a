"""A record with a field of every kind that Parquet takes."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import msgspec


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Corner(NamedTuple):
    x: int
    y: int


@dataclass
class Place:
    name: str
    corner: Corner


class Extras(TypedDict):
    note: str
    stars: NotRequired[int]


class Item(msgspec.Struct, rename="camel"):
    item_id: UUID
    price: Annotated[Decimal, msgspec.Meta(extra={"precision": 10, "scale": 2})]


class Order(msgspec.Struct):
    n: int
    text: str = "é"
    ratio: float = 0.5
    paid: bool = True
    raw: bytes = b"\0\xff"
    at: datetime = datetime(2026, 1, 31, 9, 30, 0, 123456, UTC)
    local: Annotated[datetime, msgspec.Meta(tz=False)] = datetime.fromisoformat("2026-01-31T09:30")
    day: date = date(2026, 1, 31)
    opens: time = time(9, 30)
    took: timedelta = timedelta(seconds=1.5)
    total: Decimal = Decimal("12.34")
    id: UUID = UUID(int=7)
    colour: Colour = Colour.RED
    level: Level = Level.HIGH
    kind: Literal["a", "b"] = "a"
    maybe: int | None = None
    unset: int | msgspec.UnsetType = msgspec.UNSET
    place: Place | None = None
    extras: Extras | None = None
    items: list[Item] = []
    gaps: list[list[int | None] | None] | None = None
    tags: frozenset[str] = frozenset()
    counts: dict[str, int] = {}
    by_id: dict[int, Item | None] | None = None


ITEM = Item(UUID(int=2**127), Decimal("-0.05"))
ORDERS = [
    Order(0),
    Order(
        -(2**63),
        at=datetime(1, 1, 2, tzinfo=timezone(timedelta(hours=5))),
        ratio=float("inf"),
        maybe=3,
        unset=4,
        place=Place("here", Corner(1, 2)),
        extras={"note": "", "stars": 5},
        items=[ITEM, ITEM],
        gaps=[[1, None], None, []],
        tags=frozenset("ab"),
        counts={"a": 1, "": 2},
        by_id={1: ITEM, 2: None},
    ),
    Order(2**63 - 1, extras={"note": "x"}, gaps=[], by_id={}),
]
