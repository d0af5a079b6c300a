"""The examples of state and time, unchanged, through `streamlet.testing`."""

from datetime import UTC, datetime, timedelta

import pytest

from examples import clicks, deduplicate, fraud_alert, join, sessions
from streamlet.testing import run

pytestmark = pytest.mark.parametrize(
    "how", [{}, {"restart_after": 2, "parallelism": 3}], ids=["straight", "restarted"]
)


def at(**since):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(**since)


def test_page_views_a_minute(how):
    pages = [("/", 0), ("/", 61), ("/", 58), ("/health", 62), ("/", 70)]
    inputs = [{"user": "a", "page": page, "at": at(seconds=second)} for page, second in pages]
    outputs = run(clicks.job, inputs={"clicks": [*inputs, b"garbled"]}, **how)
    assert sorted((r.key, r.start, r.value) for r in outputs["views-out"]) == [
        ("/", at(), 2),
        ("/", at(minutes=1), 2),
        ("/health", at(minutes=1), 1),
    ]
    assert len(outputs["clean"]) == 4
    assert [letter["payload"] for letter in outputs.dead_letters] == ["garbled"]


def test_sessions(how):
    pages = [("/a", 0), ("/b", 30.5), ("/c", 29.9), ("/a", 90)]
    inputs = [sessions.Click("u", page, at(minutes=minute)) for page, minute in pages]
    visits = run(sessions.job, inputs={"clicks": inputs}, **how)["visits-out"]
    assert [(visit.start, visit.value) for visit in visits] == [
        (at(), sessions.Visit(3, frozenset({"/a", "/b", "/c"}))),
        (at(minutes=90), sessions.Visit(1, frozenset({"/a"}))),
    ]


def test_deduplication(how):
    orders = [
        deduplicate.Order(id, 1, at(hours=h)) for id, h in zip("abaa", [0, 1, 2, 27], strict=True)
    ]
    unique = run(deduplicate.job, inputs={"orders": orders}, **how)["unique"]
    assert sorted(unique, key=lambda order: order.at) == [orders[0], orders[1], orders[3]]


def test_fraud_alert(how):
    rows = [("x", 90_000, 5), ("y", 50, 6), ("x", 50, 0), ("y", 90_000, 67), ("z", 90_000, 70)]
    payments = [fraud_alert.Payment(card, cents, at(seconds=s)) for card, cents, s in rows]
    alerts = run(fraud_alert.job, inputs={"payments": payments}, **how)["alerts"]
    assert alerts == [fraud_alert.Alert(payments[2], payments[0])]


def test_join(how):
    orders = [join.Order(id, 1, at(hours=hour)) for hour, id in enumerate("abc")]
    shipments = [join.Shipment(id, "post", at(hours=hour)) for hour, id in enumerate("ca", 3)]
    outputs = run(join.job, inputs={"orders": orders, "shipments": shipments}, **how)
    assert set(outputs["shipped"]) == {(orders[0], shipments[1]), (orders[2], shipments[0])}
    assert outputs["overdue"] == [orders[1]]
