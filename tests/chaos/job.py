"""The job under test: a keyed count from Kinesis and Kafka to Kafka. Each step has bad records."""

import sys

import msgspec

from streamlet import Job
from streamlet_kafka import KafkaSink, KafkaSource
from streamlet_kinesis import JobManaged, KinesisSource

guarantee, reading = sys.argv[1:]


class Tally(msgspec.Struct):
    count: int = 0
    number: int = -1
    offset: int = -1


def count(record, ctx):
    tally, offset = ctx.state, record.get("offset", -1)
    # Across an outage, the run's own producer may write a record twice. That copy has a later
    # offset. A record that Streamlet reads twice has not, so it is counted, and the audit sees it.
    if record["number"] <= tally.number and offset > tally.offset:
        return
    if "poison" in record:
        raise ValueError("this record cannot be counted")
    ctx.state = Tally(tally.count + 1, record["number"], offset)
    yield {**record, "count": ctx.state.count}


# Only a transaction keeps order when the broker rejects a record, so otherwise the client does.
limits = {"batch.size": 3000} if guarantee == "exactly-once" else {"message.max.bytes": 3000}
kinesis = KinesisSource("input", consumer=JobManaged("chaos") if reading == "fan-out" else None)
sink = KafkaSink(guarantee, key=lambda record: record["key"], guarantee=guarantee, config=limits)

job = Job(guarantee)
messages = job.source(KafkaSource(f"{guarantee}-input").records(), id="kafka")
kafka = messages.map(lambda message: {**message.value, "offset": int(message.position)})
records = job.source(kinesis, id="kinesis").union(kafka)
records.key_by(lambda record: record["key"]).process(count, state=Tally, id="count").sink(
    sink, id="out"
)
