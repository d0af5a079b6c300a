"""Raise an alert when a tiny payment, made to try a card out, is followed by a large one."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from streamlet import Context, Job, Json
from streamlet_kafka import KafkaSink
from streamlet_kinesis import KinesisSource

TINY_CENTS = 100
LARGE_CENTS = 50_000
WATCH_FOR = timedelta(minutes=1)


class Payment(msgspec.Struct, frozen=True):
    card: str
    cents: int
    at: datetime


class Alert(msgspec.Struct):
    probe: Payment
    charge: Payment


def watch(payment: Payment, ctx: Context[str, Payment | None]) -> Iterator[Alert]:
    """The state is the card's last tiny payment. With `in_order`, none comes out of turn."""
    probe = ctx.state
    if payment.cents <= TINY_CENTS:
        ctx.state = payment
    elif probe and payment.at - probe.at > WATCH_FOR:
        ctx.state = None
    elif probe and payment.cents >= LARGE_CENTS:
        yield Alert(probe, payment)


job = Job("fraud-alert")
payments = job.source(
    KinesisSource("payments", format=Json(Payment)),
    id="payments",
    event_time=lambda payment: payment.at,
    max_delay=10,
)
(
    payments.key_by(lambda payment: payment.card)
    .process(watch, state=Payment | None, in_order=Payment, ttl=WATCH_FOR, id="probe")
    .sink(KafkaSink("alerts", key=lambda alert: alert.probe.card), id="alerts")
)
