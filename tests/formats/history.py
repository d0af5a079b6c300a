"""What the jobs had read when their files were stored, played the same way each time."""

import gzip
import itertools
import json
from pathlib import Path

from confluent_kafka import Producer

from tests.formats.job import KEYS, START
from tests.kinesis.streams import aggregate

FILE = "file 1\nfile 2\n"
ORDERS = ["order 1", "order 2", "order 3"]
SHARD = "shardId-000000000001"


def event(key, second):
    return json.dumps({"key": key, "second": second}).encode()


def pin(kinesis):
    """Positions hold the streams' sequence numbers and ages, so both must come out the same."""
    kinesis._service._serials = itertools.count(1)
    kinesis.clock.stop()
    while behind_s := START.timestamp() + 60 - kinesis.clock.now():
        kinesis.clock.advance(behind_s)


def before_the_savepoint(kinesis):
    pin(kinesis)
    kinesis.create_stream("later")
    kinesis.create_stream("events")
    bad = [b"not JSON", b"\xff\xfe", event("unknown", 1), event("opaque", 1)]
    kinesis.put("events", [event(key, 1) for key in KEYS] + bad)
    kinesis.split("events", "shardId-000000000000")
    kinesis.put("events", [event("text", 2)], shard=SHARD)


def before_the_crash(kinesis):
    kinesis.put("events", [event("int", 3), b"not JSON either"], shard=SHARD)


def create_topics(broker, orders=ORDERS):
    broker.create_topic("lines", partitions=1)
    broker.create_topic("orders", partitions=1)
    producer = Producer(broker.client_config())
    for order in orders:
        producer.produce("orders", order)
    producer.flush()


def mixed_inputs(kinesis, folder):
    """The mixed job has read the first record of each."""
    pin(kinesis)
    for stream in ("pushed", "unread", "mixed"):
        kinesis.create_stream(stream)
    kinesis.put("pushed", [aggregate([("key", b"pushed %d" % n) for n in (1, 2, 3)]), b"pushed 4"])
    files = {
        "rows.csv": '\ufeffother;text\r\n"two\r\nlines";csv 1\r\né;csv 2\r\n;"csv;3"'.encode(),
        "lines.jsonl": '{"text": "jsonl é"}\n\n{"text": "jsonl 2"}\n'.encode("utf-16"),
        "array.json": b'[\n {"text": "array 1"},\n {"text": "array 2"}, {"text": "array 3"}\n]\n',
        "lines.jsonl.gz": gzip.compress(b'{"text": "gzip 1"}\n{"text": "gzip 2"}\n'),
    }
    Path(folder, "input").mkdir()
    for name, content in files.items():
        Path(folder, "input", name).write_bytes(content)


def counted_seconds(kinesis):
    """Each record is the second, after `START`, at which it arrived."""
    pin(kinesis)
    kinesis.create_stream("seconds")
    for second in (60, 120, 180):
        kinesis.put("seconds", [b"%d" % second])
        kinesis.clock.advance(60)
