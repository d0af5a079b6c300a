"""Arguments, as for every contender: kinesis or kafka, the input, the output, then any options."""

import sys
from datetime import datetime
from operator import add

import msgspec

from streamlet import Job, Json, Sliding, Tumbling
from streamlet_kafka import KafkaSink, KafkaSource
from streamlet_kinesis import JobManaged, KinesisSource

system, name, topic, *options = sys.argv[1:]


class Click(msgspec.Struct):
    id: int
    user: str
    page: str
    at: datetime
    referrer: str
    agent: str


class Visit(msgspec.Struct):
    id: int
    user: str
    page: str
    at: datetime


stop_at = None if "endless" in options else "latest"
if system == "kafka":
    source = KafkaSource(name, format=Json(Click), stop_at=stop_at)
else:
    consumer = JobManaged("benchmark") if "fan-out" in options else None
    source = KinesisSource(name, format=Json(Click), stop_at=stop_at, consumer=consumer)
guarantee = "exactly-once" if "exactly-once" in options else "at-least-once"

job = Job("clicks")
if "window" in options or "sliding" in options:
    (
        job.source(source, id="clicks", event_time=lambda click: click.at)
        .key_by(lambda click: click.user)
        .window(Sliding(60, every=12) if "sliding" in options else Tumbling(60))
        .fold(lambda views, _: views + 1, state=int, merge=add, id="views")
        .sink(
            KafkaSink(
                topic,
                key=lambda result: result.key,
                value=lambda result: {"start": result.start.timestamp(), "views": result.value},
            ),
            id="out",
        )
    )
elif "no-window" in options:
    (
        job.source(source, id="clicks", event_time=lambda click: click.at)
        .filter(lambda click: click.id % 1000 == 1)
        .map(lambda click: Visit(click.id, click.user, click.page, click.at))
        .sink(KafkaSink(topic, key=lambda visit: visit.user), id="out")
    )
else:
    clicks = job.source(source, id="clicks")
    if "busy" in options:
        clicks = clicks.map(lambda click: sum(range(20_000)) and click)
    (
        clicks.filter(lambda click: click.page != "/health")
        .map(lambda click: Visit(click.id, click.user, click.page, click.at))
        .sink(KafkaSink(topic, key=lambda visit: visit.user, guarantee=guarantee), id="out")
    )
