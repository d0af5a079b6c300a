"""The job under test: a keyed count from Kinesis and Kafka to Kafka. Each step has bad records."""

import sys

from streamlet import Job
from streamlet_kafka import KafkaSink, KafkaSource
from streamlet_kinesis import JobManaged, KinesisSource

guarantee, reading = sys.argv[1:]


def count(record, ctx):
    if "poison" in record:
        raise ValueError("this record cannot be counted")
    ctx.state += 1
    yield {**record, "count": ctx.state}


# Only a transaction keeps order when the broker rejects a record, so otherwise the client does.
limits = {"batch.size": 3000} if guarantee == "exactly-once" else {"message.max.bytes": 3000}
kinesis = KinesisSource("input", consumer=JobManaged("chaos") if reading == "fan-out" else None)
sink = KafkaSink(guarantee, key=lambda record: record["key"], guarantee=guarantee, config=limits)

job = Job(guarantee)
kafka = KafkaSource(f"{guarantee}-input")
records = job.source(kinesis, id="kinesis").union(job.source(kafka, id="kafka"))
records.key_by(lambda record: record["key"]).process(count, state=int, id="count").sink(
    sink, id="out"
)
