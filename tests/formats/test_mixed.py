"""The second stored job resumes from every kind of position and state, and from any store."""

import csv
import gzip
from collections import Counter
from pathlib import Path

import pytest

from streamlet_kinesis._sandbox import KinesisServer
from streamlet_s3 import S3Store
from tests.formats import history
from tests.formats.mixed_job import TO_END, build
from tests.formats.own_connectors import DictStore, Ledger
from tests.formats.state_types import STATES
from tests.servers.s3 import BUCKET

FRESH = {"profile": STATES["profile"][0](), "tagged": None, "mapping": {}, "number": 0.0}
BEFORE_THE_CRASH = Counter(f"{name} crash had {fresh!r}" for name, fresh in FRESH.items())
AFTER_THE_CRASH = Counter(
    [
        *("pushed 2", "pushed 3", "pushed 4", "unread 1", "<opaque>"),
        *("csv 2", "csv;3", "jsonl 2", "array 2", "array 3", "gzip 2"),
        *(f"timer ann {second} of 5" for second in (300, 2000, 2050, 2100, 2200)),
        "timer bob 2300 of 1",
        "timer cy 2200 of 1",
        "session ann 2000-2160 [2000, 2050, 2100]",
        "session ann 2200-2260 [2200]",
        "session bob 2300-2360 [2300]",
        "session cy 2200-2260 [2200]",
        "session late ['ann', 300]",
        "tumbling ann 1400-2400 [2000, 2050, 2100, 2200]",
        "tumbling bob 1400-2400 [2300]",
        "tumbling cy 1400-2400 [2200]",
        "tumbling late ['ann', 300]",
        "clock late ['tick', 7200]",  # Only the clock had moved the stored watermark this far.
        *(f"{name} old had {restored!r}" for name, (_, _, restored) in STATES.items()),
        *(f"{name} new had {fresh!r}" for name, fresh in FRESH.items()),
    ]
)


@pytest.fixture(scope="module")
def topic(broker):
    return broker.create_topic("mixed", partitions=1)


@pytest.fixture
def written(stored, broker, topic, monkeypatch):
    """Sets the job's world up. Call it for what the exactly-once sinks wrote, and the others."""
    earlier = len(broker.read(topic))

    def read():
        in_ledger = Counter(Ledger("ledger").lines())
        assert Counter(published_rows()) == in_ledger
        in_batches = Counter(Path("batches.txt").read_text("utf-8").splitlines())
        assert Counter(m.value().decode() for m in broker.read(topic)[earlier:]) == in_batches
        assert Counter(record.data.decode() for record in kinesis.records("mixed")) == in_batches
        return in_ledger, in_batches

    with KinesisServer(heartbeat_s=0.05) as kinesis:
        history.mixed_inputs(kinesis, stored)
        kinesis.put("unread", [b"unread 1"])
        monkeypatch.setenv("AWS_ENDPOINT_URL", kinesis.url)
        monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", broker.bootstrap_servers)
        yield read


def published_rows():
    for file in Path("mixed/output").glob("part-*.csv.gz"):
        with gzip.open(file, "rt", encoding="utf-8", newline="") as text:
            yield from (row["text"] for row in csv.DictReader(text))


def blobs(directory):
    files = [file for file in Path(directory).rglob("*") if file.is_file()]
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


@pytest.fixture(params=["disk", "s3", "own store"])
def place(request, monkeypatch):
    """Moves a stored directory, byte for byte, into one kind of store."""

    def in_s3(directory):
        moto = request.getfixturevalue("moto")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto.endpoint)
        url = moto.new_url()
        for name, data in blobs(directory).items():
            key = f"{url}/{name}".removeprefix(f"s3://{BUCKET}/")
            moto.client.put_object(Bucket=BUCKET, Key=key, Body=data)
        store = S3Store(url)
        store.heartbeat_s = store.silence_s = 0.1  # The run that crashed never gave it back.
        return store

    return {"disk": str, "s3": in_s3, "own store": lambda d: DictStore(blobs(d))}[request.param]


def test_it_resumes_from_the_checkpoint_and_commits_its_output(written, place):
    checkpoints = place("mixed/checkpoints")
    build(TO_END).run(checkpoints=checkpoints, require_checkpoint=True, max_restarts=0)
    assert written() == (BEFORE_THE_CRASH + AFTER_THE_CRASH, AFTER_THE_CRASH)


def test_it_starts_from_the_savepoint(written, place):
    build(TO_END).run(checkpoints="new", from_savepoint=place("mixed/savepoint"), max_restarts=0)
    assert written() == (BEFORE_THE_CRASH + AFTER_THE_CRASH,) * 2


def test_it_resumes_on_two_workers(written, streamlet):
    job = streamlet.write("""
        from tests.formats.mixed_job import TO_END, build

        job = build(TO_END)
    """)
    streamlet.run("submit", job, "--checkpoints", "mixed/checkpoints", "--parallelism", 2)
    assert written() == (BEFORE_THE_CRASH + AFTER_THE_CRASH, AFTER_THE_CRASH)
