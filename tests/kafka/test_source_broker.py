"""KafkaSource where only a real broker will do: transactions, compaction, times and logins."""

import math
import random
import signal
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from streamlet import JobFailed
from streamlet_kafka import KafkaSource
from tests.kafka.reading import Retrying, list_splits, opened, read_until, real, run
from tests.kafka.sink_login import PLAIN, REASON, Login
from tests.support.scale import scaled
from tests.support.waiting import wait_until

__all__ = ["real", "run"]


class Enough(Exception):
    """Ends a job that would run for ever."""


def test_only_committed_records_are_read_and_markers_do_not_hold_up_the_stop(real, broker, run):
    topic = real.create()
    producer = Producer({**real.settings, "transactional.id": topic})
    producer.init_transactions(60)

    def begin(*values):
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, str(value))
        assert producer.flush(60) == 0

    def wait_for_end(offset):
        wait_until(lambda: list_splits(real.source(topic))[0].stop.offset == offset, "the marker")

    begin(1, 2)
    producer.commit_transaction(60)
    begin(-1, -2)
    producer.abort_transaction(60)
    begin(3)
    wait_for_end(6)
    assert run(real.source(topic)) == [1, 2]

    producer.commit_transaction(60)
    wait_for_end(8)
    assert run(real.source(topic)) == [3]

    # The position is past the last marker, so losing everything so far loses no record.
    real.delete_before(topic, 8)
    assert run(real.source(topic)) == []


def test_a_stop_inside_a_compacted_gap_is_reached(real, broker):
    eager = ConfigEntry(
        "log.cleaner.backoff.ms", "100", incremental_operation=AlterConfigOpType.SET
    )
    node = ConfigResource("BROKER", "1", incremental_configs=[eager])
    broker.admin.incremental_alter_configs([node])[node].result()
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = real.create(config=config)
    real.write(topic, [b"kept"], key="a")
    real.write(topic, [b"old"] * 5, key="b")
    source = real.source(topic)
    splits = list_splits(source)

    def is_compacted():
        real.write(topic, [b"new"], key="b")
        return b"old" not in [message.value() for message in broker.read(topic)]

    wait_until(is_compacted, "compaction")
    with opened(source, splits) as [reader]:
        payloads, last = read_until(reader, lambda chunk: chunk.stopped)

    assert (payloads, last.position.offset) == ([b"kept"], 6)


def test_a_start_time_skips_older_records_and_a_rewind_goes_back(real, run, streamlet):
    topic = real.create(2, config={"retention.ms": "-1"})
    for second in range(1, 5):
        real.write(topic, [second], timestamp=second * 1000)
    real.write(topic, [0], partition=1, timestamp=500)
    source = real.source(topic, start_at=datetime.fromtimestamp(3, UTC))
    assert run(source) == [3, 4]

    streamlet.run("rewind", "checkpoints", "--source", "in", "--to", "1970-01-01T00:00:02Z")
    assert run(source) == [2, 3, 4]


def test_a_new_partition_is_read_from_its_beginning(real, broker, run):
    class Watchful(KafkaSource):
        list_every_s = 0.1

        def open(self, split, position):
            if split.id.endswith("-0"):
                real.write(topic, [1])
            return super().open(split, position)

    def add_partition(value):
        if value == 1:
            broker.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
            wait_until(lambda: len(real.producer.list_topics(topic).topics[topic].partitions) == 2)
            real.write(topic, [2, 3], partition=1)
        if value == 3:
            raise Enough

    topic = real.create()
    with pytest.raises(JobFailed, match="Enough"):
        run(real.source(topic, Watchful, start_at="latest", stop_at=None), add_partition)
    assert run.seen == [1, 2]


def make_again(real, topic, values):
    broker = real.server
    broker.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in broker.admin.list_topics(timeout=60).topics)
    broker.create_topic(topic, partitions=1)
    real.producer = Producer(real.settings)
    real.write(topic, values)


def test_a_topic_that_was_made_again_is_not_resumed_at_the_old_offset(real, broker, run):
    topic = real.create()
    real.write(topic, range(2))
    run(real.source(topic))
    make_again(real, topic, range(10, 14))

    with pytest.raises(JobFailed, match=r"(?s)deleted and made again.*--allow-gap"):
        run(real.source(topic))
    assert run(real.source(topic), allow_gap=["in"]) == [10, 11, 12, 13]


def test_a_topic_that_is_made_again_under_a_running_job_is_read_once(real, broker, streamlet):
    topic, copy = real.create(), real.create()
    real.write(topic, range(30))
    job = streamlet.write(
        f"""
        from streamlet import Job
        from streamlet_kafka import KafkaSink, KafkaSource

        class Unwatched(KafkaSource):
            list_every_s = 20

        job = Job("copy")
        sink = KafkaSink("{copy}", guarantee="exactly-once")
        job.source(Unwatched("{topic}"), id="in").sink(sink, id="out")
        """
    )
    submit = ("submit", job, "--checkpoint-interval", "100ms")
    env = {"KAFKA_BOOTSTRAP_SERVERS": broker.bootstrap_servers}

    def copied():
        return [int(message.value()) for message in broker.read(copy)]

    running = streamlet.start(*submit, env=env)
    running.wait_until(lambda: len(copied()) == 30, "the old topic's records")
    running.signal(signal.SIGSTOP)
    make_again(real, topic, range(30, 630))
    assert "deleted and made again" in running.signal(signal.SIGCONT).wait(1).stderr

    running = streamlet.start(*submit, "--allow-gap", "in", env=env)
    running.wait_until(lambda: 30 in copied() and copied()[-1] == 629, "the new topic's records")
    assert copied() == list(range(630))


def test_a_login_that_has_worked_and_is_refused_is_named_and_tried_again(real, relay):
    topic, login = real.create(), Login(relay)
    source = real.source(
        topic, stop_at=None, bootstrap_servers=relay.bootstrap_servers, config=PLAIN
    )

    with opened(source, list_splits(source)) as [reader]:
        retrying = Retrying(reader)
        read_until(retrying, lambda chunk: chunk.caught_up)
        login.refusals = math.inf
        relay.hang_up()
        read_until(retrying, lambda _: REASON in "".join(retrying.errors[-1:]))
        login.refusals = 0
        real.write(topic, [1])
        assert read_until(retrying, lambda chunk: chunk.payloads)[0] == [b"1"]


def test_a_corrupt_batch_stops_the_job_instead_of_being_skipped(real, broker, run):
    topic = real.create()
    for value in (b'"before"', b'"damaged"', b'"after"'):
        real.write(topic, [value])
    [segment] = (broker.folder / "data" / f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"damaged"))
        file.write(b"D")

    with pytest.raises(JobFailed, match=f"{topic}-0 from offset 1.*CRC"):
        run(real.source(topic))
    assert set(run.seen) <= {"before"}


def test_a_missing_topic_is_named(real, run):
    with pytest.raises(JobFailed, match='no topic "absent": create it'):
        run(real.source([real.create(), "absent"]))


def test_a_wrong_password_is_named_but_not_shown(real, broker, run, caplog):
    config = broker.login("not-the-password")
    source = real.source(real.create(), bootstrap_servers=broker.sasl_servers, config=config)

    with pytest.raises(JobFailed, match="refused the login") as failed:
        run(source)
    assert "not-the-password" not in f"{failed.value}{caplog.text}"


def test_reading_needs_an_acl_on_the_topic_and_only_reporting_one_on_the_group(
    real, secured, run, caplog
):
    topic = real.create()
    real.write(topic, [1])
    source = real.source(topic, bootstrap_servers=secured.sasl_servers, config=secured.login())
    denied = f'may not read topic "{topic}"'
    with pytest.raises(JobFailed, match=denied):
        run(source)

    secured.allow("DESCRIBE", "TOPIC", topic)
    with pytest.raises(JobFailed, match=denied):
        run(source)

    secured.allow("READ", "TOPIC", topic)
    assert run(source) == [1]
    assert "allows Read on the group" in caplog.text


def test_kills_at_random_moments_lose_no_record(real, broker, streamlet):
    source, sink = real.create(4), real.create()
    total = scaled(3000, soak=30_000)
    for partition in range(4):
        real.write(source, range(partition, total, 4), partition)
    job = streamlet.write(
        f"""
        import time
        from streamlet import Job
        from streamlet_kafka import KafkaSink, KafkaSource

        job = Job("copy")
        numbers = job.source(KafkaSource("{source}", stop_at="latest"), id="in")
        numbers.map(lambda n: time.sleep(0.0005) or n).sink(KafkaSink("{sink}"), id="out")
        """
    )
    submit = ("submit", job, "--checkpoint-interval", "20ms")
    env = {"KAFKA_BOOTSTRAP_SERVERS": broker.bootstrap_servers}
    moments = random.Random(5)

    for _ in range(scaled(2, soak=20)):
        before = len(broker.read(sink))
        running = streamlet.start(*submit, env=env)
        running.wait_until(lambda: len(broker.read(sink)) > before or running.code == 0)  # noqa: B023
        time.sleep(moments.uniform(0, 0.3))
        running.kill()
    streamlet.run(*submit, env=env)

    assert {int(message.value()) for message in broker.read(sink)} == set(range(total))
