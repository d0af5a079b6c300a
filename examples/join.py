"""Join each order to its shipments. One that has had none for a week is reported."""

from datetime import datetime, timedelta

import msgspec

from streamlet import Job, Json
from streamlet_kafka import KafkaSink, KafkaSource
from streamlet_kinesis import KinesisSource


class Order(msgspec.Struct, frozen=True):
    order_id: str
    cents: int
    at: datetime


class Shipment(msgspec.Struct, frozen=True):
    order_id: str
    carrier: str
    at: datetime


job = Job("join")
orders = job.source(
    KinesisSource("orders", format=Json(Order)),
    id="orders",
    event_time=lambda order: order.at,
    max_delay=60,
)
shipments = job.source(
    KafkaSource("shipments", format=Json(Shipment)),
    id="shipments",
    event_time=lambda shipment: shipment.at,
    max_delay=60,
)
pairs = orders.key_by(lambda order: order.order_id).join(
    shipments.key_by(lambda shipment: shipment.order_id),
    types=(Order, Shipment),
    within=(0, timedelta(days=7)),
    how="left",
    id="waiting",
)
pairs.filter(lambda pair: pair[1]).sink(KafkaSink("shipped"), id="shipped")
overdue = pairs.filter(lambda pair: not pair[1]).map(lambda pair: pair[0])
overdue.sink(KafkaSink("overdue"), id="overdue")
