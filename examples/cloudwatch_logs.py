r"""Count the errors in a CloudWatch Logs subscription, by the minute in which each was logged.

Try it with no servers:

    streamlet submit examples/cloudwatch_logs.py --sandbox \
        --feed logs=examples/cloudwatch_logs.jsonl
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from streamlet import Gzip, Job, Json, Tumbling
from streamlet_kafka import KafkaSink
from streamlet_kinesis import KinesisSource

# A record that unpacks to more is a bad record, and no more of it is unpacked.
MAX_UNPACKED_BYTES = 8 * 2**20


class LogEvent(msgspec.Struct):
    timestamp: int
    message: str


class Delivery(msgspec.Struct, rename="camel"):
    message_type: str
    log_group: str
    log_events: list[LogEvent]


class Line(msgspec.Struct):
    group: str
    at: datetime
    message: str


def lines(delivery: Delivery) -> Iterator[Line]:
    for event in delivery.log_events:
        at = datetime.fromtimestamp(event.timestamp / 1000, UTC)
        yield Line(delivery.log_group, at, event.message)


job = Job("log-errors")
gzipped = Gzip(Json(Delivery), max_bytes=MAX_UNPACKED_BYTES)
(
    job.source(KinesisSource("logs", format=gzipped), id="logs")
    # CloudWatch also sends control messages, to see that the stream is there.
    .filter(lambda delivery: delivery.message_type == "DATA_MESSAGE")
    .flat_map(lines)
    # A delivery holds lines from many moments, and its log streams are not in step.
    .event_time(lambda line: line.at, max_delay=timedelta(minutes=2))
    # After event_time, so that ordinary lines move time on when there are no errors.
    .filter(lambda line: "ERROR" in line.message)
    .key_by(lambda line: line.group)
    .window(Tumbling(timedelta(minutes=1)))
    .fold(lambda count, _: count + 1, state=int, id="errors-a-minute")
    .sink(KafkaSink("error-counts", key=lambda result: result.key), id="counts")
)
