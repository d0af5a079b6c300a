"""What a writer holds is bounded, and nothing of it is left when it fails."""

import contextlib
import gc
import math

import pytest
from confluent_kafka import KafkaError

from streamlet import JobFailed
from streamlet_kafka import KafkaSink
from streamlet_kafka._sandbox import Request
from tests.kafka.sink_login import PLAIN, Login
from tests.kafka.sink_support import copy_job, kafka_clients
from tests.kafka.sink_untrue import RefusedBatches, first
from tests.servers.common import free_port
from tests.support.scale import scaled
from tests.support.waiting import wait_until

LARGE = "x" * 2**18


@pytest.mark.parametrize(
    ("guarantee", "large_part"),
    [
        ("at-least-once", "value"),
        ("at-least-once", "headers"),
        ("exactly-once", "key"),
    ],
)
def test_small_records_with_large_payloads_wait_unencoded(
    broker, relay, tmp_path, guarantee, large_part
):
    topic, encoded, encoded_while_stalled = broker.create_topic(partitions=1), [], []

    def make_large(number):
        if number < 0:
            return None
        encoded.append(number)
        return {"large": LARGE} if large_part == "headers" else LARGE

    def stall_a_while(_request):
        if encoded and len(encoded_while_stalled) < 3:
            encoded_while_stalled.append(len(encoded))
            return KafkaError.NOT_ENOUGH_REPLICAS
        return None

    RefusedBatches(relay, topic, stall_a_while)
    config = {"compression.type": "lz4", "max.in.flight": 1}
    arguments = {large_part: make_large, "bootstrap_servers": relay.bootstrap_servers}
    sink = KafkaSink(topic, guarantee=guarantee, config=config, **arguments)
    # The runtime gives a sink many records at once only after it has seen the sink keep up.
    job = copy_job(range(-5000, 250), sink, pause_s=0.05)
    job.run(checkpoints=tmp_path, max_restarts=0)
    assert max(encoded_while_stalled) * len(LARGE) <= 37 * 2**20
    assert encoded == list(range(250))
    wait_until(lambda: len(broker.read(topic)) == 5250, "every record")


@pytest.mark.parametrize("value", [None, len], ids=["written whole", "written in part"])
def test_a_few_large_records_among_small_ones_are_limited(mock, tmp_path, value):
    large, made = "x" * 2**19, []

    def inflate(number):
        if number == 0:
            mock.set_down()
        if number < 0 or number % 37 != 1:
            return "small"
        made.append(number)
        return large

    mock.create_topic("out", partitions=1)
    sink = KafkaSink("out", value=value, bootstrap_servers=mock.bootstrap_servers)
    job = copy_job(range(-10_000, 10_000), sink, each=inflate)
    with pytest.raises(JobFailed, match="records pending"):
        job.run(checkpoints=tmp_path, checkpoint_interval=1, checkpoint_timeout=2, max_restarts=0)
    # The limit, the batch that passed it, and the three that wait before the sink.
    assert len(made) * len(large) <= (32 + 4 * 14) * 2**20


@contextlib.contextmanager
def no_client_is_left():
    """The collector is off, and the failure is still held: neither may decide when clients end."""
    gc.collect()
    gc.disable()
    try:
        before = kafka_clients()
        with pytest.raises(JobFailed) as failed:
            yield failed
        wait_until(lambda: kafka_clients() <= before, "the clients to end", timeout_s=5)
    finally:
        gc.enable()


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=1)


def exactly_once(topic, servers, **arguments):
    return KafkaSink(topic, guarantee="exactly-once", bootstrap_servers=servers, **arguments)


@pytest.mark.parametrize("fault", scaled(["login"], soak=["login", "no broker"]))
def test_a_recovery_that_reaches_no_broker_leaves_no_client(relay, topic, tmp_path, fault):
    login = Login(relay)
    copy_job([1], exactly_once(topic, relay.bootstrap_servers)).run(checkpoints=tmp_path)
    login.refusals = math.inf
    servers = relay.bootstrap_servers if fault == "login" else f"127.0.0.1:{free_port()}"
    with no_client_is_left() as failed:
        copy_job([1, 2], exactly_once(topic, servers, config=PLAIN)).run(checkpoints=tmp_path)
    assert "cannot recover" in str(failed.value)


@pytest.mark.parametrize("guarantee", ["at-least-once", "exactly-once"])
def test_a_writer_that_cannot_open_leaves_no_client(relay, topic, tmp_path, guarantee):
    Login(relay).refusals = math.inf
    sink = KafkaSink(
        topic, guarantee=guarantee, bootstrap_servers=relay.bootstrap_servers, config=PLAIN
    )
    with no_client_is_left() as failed:
        copy_job([1], sink).run(checkpoints=tmp_path)
    assert "refused the login" in str(failed.value)


def test_a_marker_that_cannot_be_set_leaves_no_client(relay, topic, tmp_path):
    fenced = (0).to_bytes(4) + KafkaError.PRODUCER_FENCED.to_bytes(2)
    answers = iter([None, fenced])  # A writer commits once as it opens.
    relay.answer(Request.ADD_OFFSETS_TO_TXN, lambda _: next(answers, None))
    with no_client_is_left() as failed:
        job = copy_job([1], exactly_once(topic, relay.bootstrap_servers))
        job.run(checkpoints=tmp_path, max_restarts=0)
    assert "could not mark" in str(failed.value)


def test_a_producer_that_dies_leaves_no_client(relay, topic, tmp_path):
    RefusedBatches(relay, topic, first(1, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER))
    with no_client_is_left() as failed:
        job = copy_job([1], KafkaSink(topic, bootstrap_servers=relay.bootstrap_servers))
        job.run(checkpoints=tmp_path, max_restarts=0)
    assert "cannot go on" in str(failed.value)
