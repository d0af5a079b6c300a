"""What the source's tests share: topics to fill, on either server, and ways to read them."""

import contextlib
import uuid

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from streamlet import Job, TransientError
from streamlet.connector import Chunk, Listing
from streamlet_kafka import KafkaSource
from streamlet_kafka._sandbox import MockCluster
from tests.servers.kafka import CLIENT_LOG
from tests.support.waiting import wait_until


class Topics:
    """The same few verbs on the real broker and on the mock cluster."""

    def __init__(self, server):
        self.server = server
        self.settings = {"bootstrap.servers": server.bootstrap_servers, "logger": CLIENT_LOG}
        self.producer = Producer({**self.settings, "enable.idempotence": True})

    def create(self, partitions=1, **options):
        name = f"topic-{uuid.uuid4().hex[:12]}"
        self.server.create_topic(name, partitions=partitions, **options)
        return name

    def write(self, topic, values, partition=0, **options):
        self.send(topic, values, partition, **options)
        self.flush()

    def send(self, topic, values, partition=0, **options):
        for value in values:
            payload = str(value) if isinstance(value, int) else value
            self.producer.produce(topic, payload, partition=partition, **options)

    def flush(self):
        assert self.producer.flush(60) == 0

    def delete_before(self, topic, offset, partition=0):
        if isinstance(self.server, MockCluster):
            self.server.delete_records(topic, partition, offset)
        else:
            asked = self.server.admin.delete_records([TopicPartition(topic, partition, offset)])
            next(iter(asked.values())).result()

    @contextlib.contextmanager
    def group(self, name):
        with contextlib.closing(Consumer({**self.settings, "group.id": name})) as consumer:
            yield consumer

    def source(self, topic, kind=KafkaSource, **options):
        defaults = {"bootstrap_servers": self.server.bootstrap_servers, "stop_at": "latest"}
        return kind(topic, **(defaults | options))


@pytest.fixture
def mocked(mock):
    return Topics(mock)


@pytest.fixture
def real(broker):
    return Topics(broker)


@pytest.fixture(params=["mocked", "real"])
def kafka(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def run(tmp_path):
    """Runs a job that reads a source, always in the same directory, and returns what it saw."""

    def run(source, each=lambda value: None, **options):
        seen = []
        job = Job(f"job-{tmp_path.name[-12:]}")
        job.source(source, id="in").map(lambda value: each(value) or seen.append(value)).discard()
        run.seen = seen
        run.group = f"streamlet-{job.name}-in"
        job.run(checkpoints=tmp_path / "checkpoints", **options)
        return seen

    return run


def list_splits(source, known=None, gap=lambda message, _: pytest.fail(message)):
    """A source's splits, as for a job that starts afresh, or from the `known` positions."""
    listing = Listing(
        job="job",
        step="in",
        known=known or {},
        ended=set(),
        first=not known,
        restoring=True,
        start_at=None,
        finite=source.finite,
        gap=gap,
    )
    with contextlib.closing(source):
        return source.splits(listing)


@contextlib.contextmanager
def opened(source, splits):
    with contextlib.ExitStack() as stack:
        readers = [source.open(split, split.start) for split in splits]
        yield [stack.enter_context(contextlib.closing(reader)) for reader in readers]


class Retrying:
    """Goes on past a reader's transient errors, as the runtime does, and keeps what it met."""

    def __init__(self, reader):
        self._reader = reader
        self.errors, self.payloads, self.positions = [], [], []

    def read(self):
        try:
            chunk = self._reader.read()
        except TransientError as error:
            self.errors.append(str(error))
            return Chunk([], None)
        self.payloads += chunk.payloads
        self.positions.append(chunk.position)
        return chunk


def read_until(reader, is_last):
    """Every payload up to the first chunk that `is_last`, and that chunk."""
    payloads = []

    def last_chunk():
        chunk = reader.read()
        payloads.extend(chunk.payloads)
        return chunk if is_last(chunk) else None

    chunk = wait_until(last_chunk, "the last chunk")
    return payloads, chunk
