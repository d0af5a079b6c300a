"""Pass each order on once, though producers send some again. An id is remembered for a day."""

from datetime import datetime, timedelta

import msgspec

from streamlet import Job, Json
from streamlet_kafka import KafkaSink
from streamlet_kinesis import KinesisSource


class Order(msgspec.Struct):
    id: str
    cents: int
    at: datetime


job = Job("deduplicate")
orders = job.source(
    KinesisSource("orders", format=Json(Order)),
    id="orders",
    event_time=lambda o: o.at,
    max_delay=60,
)
(
    orders.key_by(lambda order: order.id)
    .distinct(ttl=timedelta(days=1), id="seen")
    .sink(KafkaSink("orders", key=lambda order: order.id, guarantee="exactly-once"), id="unique")
)
