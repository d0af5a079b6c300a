"""A pydantic model is state like any other: it comes back equal, and shares nothing."""

import enum
from collections import Counter, deque
from copy import deepcopy
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy
import pydantic
import pytest
from pydantic import BaseModel, Field

from streamlet import InvalidJob, Job, JobFailed, MapState, Sliding
from streamlet.testing import run
from tests.state.support import submit
from tests.state.test_equality import swapped
from tests.support.connectors import unused_sink, unused_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")

EVENING = datetime(2026, 1, 31, 23, 30, tzinfo=ZoneInfo("America/New_York"))


class Size(enum.Enum):
    SMALL = 1


class Item(BaseModel, strict=True):
    kind: Literal["item"] = "item"
    item_id: int = Field(alias="itemId", gt=0)
    tags: set[str] = set()
    size: Size = Size.SMALL
    price: Decimal = Field(Decimal("1.50"), exclude=True)


class Coupon(BaseModel):
    kind: Literal["coupon"] = "coupon"


class Cart(BaseModel):
    lines: list[Item | Coupon] = []
    earlier: "Cart | None" = None


class Visit(BaseModel):
    at: pydantic.AwareDatetime
    page: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/a")
    file: Path = Path("a/b")
    recent: deque[int] = deque([1])
    stay: timedelta = timedelta(seconds=1.5)
    raw: bytes = b"\xff"


class Open(BaseModel, extra="allow"):
    known: Any = None
    either: tuple[Item | dict[str, int], ...] = ({"a": 1},)
    tagged: dict[str, Annotated[Item | Coupon, Field(discriminator="kind")]] = {"a": Coupon()}


class Counts(pydantic.RootModel[dict[int, float]]):
    pass


class Holder(msgspec.Struct):
    cart: Cart


ITEM = Item(itemId=7, tags={"new"}, price=Decimal("2.10"))


@pytest.mark.parametrize(
    "value",
    [
        ITEM,
        Cart(lines=[ITEM, Coupon()], earlier=Cart()),
        Visit(at=EVENING),
        Open(known=(1, 10**30), more=[1]),
        Open(more=EVENING),
        Open(known=Counter("aab"), more=Counter("b")),
        Counts({1: float("inf")}),
        Holder(Cart(lines=[ITEM])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_model_comes_back_as_it_was(value):
    assert repr(swapped(type(value), [value, None], restart_after=1)) == repr(([None, value], []))


class Doubled(BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    def double(cls, cents):
        return 2 * cents


class Private(BaseModel):
    _seen: int = 0


class Login(BaseModel):
    password: pydantic.SecretStr


class GiftCoupon(Coupon):
    giver: str


def changed(model, **fields):
    model = deepcopy(model)
    for name, value in fields.items():
        setattr(model, name, value)
    return model


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (Item, changed(ITEM, item_id=-1), "greater than 0"),
        (Doubled, Doubled(cents=1), "would come back as another int"),
        (Private, changed(Private(), _seen=1), "would come back as another int"),
        (Login, Login(password="hunter2"), "another SecretStr"),
        (Coupon, GiftCoupon(giver="ann"), "would come back as a Coupon"),
        (dict[str, Any], {"a": Coupon()}, "would come back as a dict"),
        (Open, Open(known=numpy.zeros(2)), "ndarray"),
    ],
    ids=lambda part: getattr(part, "__name__", ""),
)
def test_a_model_that_would_not_come_back_is_the_fault_of_its_record(kind, value, cause):
    _, [letter] = swapped(kind, [value], on_bad_record="dead-letter")
    assert cause in letter["error"]["message"]


def add_coupon(_, ctx):
    ctx.state.lines.append(Coupon())
    yield ctx.state


def test_a_change_in_place_is_saved_and_reaches_nothing_that_was_emitted():
    carts = submit([1, 1], add_coupon, state=Cart) + submit([1], add_coupon, state=Cart)
    assert [len(cart.lines) for cart in carts] == [1, 2, 3]


def test_a_change_in_place_is_saved_though_every_field_is_a_number():
    class Total(BaseModel):
        count: int = 0

    def add(_, ctx):
        ctx.state.count += 1
        yield ctx.state.count

    assert [submit([1], add, state=Total) for _ in range(3)] == [[1], [2], [3]]


def test_a_model_may_be_a_windows_state_or_an_entry_of_a_map():
    def add(cart, _):
        cart.lines.append(Coupon())
        return cart

    def remember(time, ctx):
        ctx.state[time] = ITEM
        yield list(ctx.state.values())

    job = Job("j")
    keyed = job.source(unused_source(), id="in", event_time=float).key_by(lambda _: "k")
    carts = keyed.window(Sliding(20, every=10)).fold(add, state=Cart, id="carts")
    carts.map(lambda result: len(result.value.lines)).sink(unused_sink(), id="sizes")
    keyed.process(remember, state=MapState[int, Item], id="map").sink(unused_sink(), id="items")
    outputs = run(job, {"in": [1, 11]}, restart_after=1)
    assert (outputs["sizes"], outputs["items"]) == ([1, 2, 1], [[ITEM], [ITEM, ITEM]])


def test_a_field_may_be_added_but_is_not_removed_in_silence():
    class Wider(Cart):
        owner: str = "nobody"

    class Narrower(Wider):
        lines: list[Coupon] = Field([])

    def show(_, ctx):
        yield ctx.state

    submit([1], add_coupon, state=Cart)
    assert submit([1], show, state=Wider) == [Wider(lines=[Coupon()])]
    with pytest.raises(JobFailed, match=r"no longer has state\.lines"):
        submit([], show, state=Coupon)
    with pytest.raises(JobFailed, match=r"no longer has state\.lines\[\]\.item_id"):
        submit([], show, state=Narrower)
    migrated = submit([1], show, state=Coupon, migrate=lambda old: Coupon(**old["lines"][0]))
    assert migrated == [Coupon()]


def test_a_model_that_cannot_be_state_is_refused_with_the_job():
    class Unfinished(BaseModel):
        x: "Missing" = None  # noqa: F821

    for kind, cause in [(Item, "fresh state"), (Cart | Coupon, "union"), (Unfinished, "Missing")]:
        with pytest.raises(InvalidJob, match=cause):
            submit([1], add_coupon, state=kind)
