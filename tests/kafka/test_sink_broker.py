"""The at-least-once sink against what only the real broker does."""

import random

import pytest

from streamlet import Cause, JobFailed
from streamlet_kafka import KafkaSink
from tests.kafka.sink_support import Handler, copy_job, kill_at_random, values, values_in
from tests.support.scale import scaled
from tests.support.waiting import wait_until

QUICK_TO_GIVE_UP = {"topic.metadata.propagation.max.ms": 500}


def sink(broker, topic, **arguments):
    return KafkaSink(topic, bootstrap_servers=broker.bootstrap_servers, **arguments)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_topics_size_limit_blames_only_the_oversize_records(broker, tmp_path, compression):
    topic, handler = broker.create_topic(config={"max.message.bytes": "2000"}), Handler()

    def padded(n):
        return [n, random.Random(n).randbytes(3000 if n % 500 == 250 else 20).hex()]

    to_topic = sink(broker, topic, key=str, value=padded, config={"compression.type": compression})
    copy_job(range(2000), to_topic, on_failure=handler).run(checkpoints=tmp_path)
    assert (sorted(handler.records), handler.causes) == ([250, 750, 1250, 1750], {Cause.RECORD})
    assert "raise the topic's max.message.bytes" in str(handler.failures[0].error)
    written = [n for n, _ in values_in(broker, topic)]
    assert sorted(written + handler.records) == list(range(2000))


def test_the_size_in_a_message_is_the_one_that_the_broker_counts(broker, tmp_path):
    topic, handler = broker.create_topic(config={"max.message.bytes": "1000"}), Handler()
    to_topic = sink(broker, topic, key=lambda _: "k" * 70, headers=lambda n: {"h": "x" * n})
    copy_job(range(840, 860), to_topic, on_failure=handler).run(checkpoints=tmp_path)
    smallest = min(handler.failures, key=lambda failure: failure.record)
    assert max(values_in(broker, topic)) == smallest.record - 1
    assert "it takes 1,001 bytes" in str(smallest.error)


def test_of_two_records_with_one_key_and_value_the_rejected_one_is_reported(broker, tmp_path):
    topic, handler = broker.create_topic(config={"max.message.bytes": "2000"}), Handler()
    to_topic = sink(broker, topic, key=bool, value=bool, headers=lambda size: {"h": "x" * size})
    copy_job([1, 3000, 2], to_topic, on_failure=handler).run(checkpoints=tmp_path)
    assert handler.records == [3000]
    assert [len(message.headers()[0][1]) for message in broker.read(topic)] == [1, 2]


@pytest.mark.parametrize("bad", [[3, 6], [3]], ids=["named", "not named"])
def test_an_invalid_record_does_not_take_its_batch_with_it(broker, tmp_path, bad):
    topic = broker.create_topic(partitions=1, config={"cleanup.policy": "compact"})
    handler = Handler()
    to_topic = sink(broker, topic, key=lambda n: None if n in bad else n)
    copy_job(range(9), to_topic, on_failure=handler).run(checkpoints=tmp_path)
    assert (handler.records, handler.causes) == (bad, {Cause.RECORD})
    assert "a compacted topic needs a key" in str(handler.failures[0].error)
    assert sorted(values_in(broker, topic)) == [n for n in range(9) if n not in bad]


def test_an_unknown_topic_is_the_fault_of_the_record_that_chose_it(broker, tmp_path):
    topic, handler = broker.create_topic(), Handler()
    to_topics = sink(broker, lambda n: "nowhere" if n == 1 else topic, config=QUICK_TO_GIVE_UP)
    copy_job(range(3), to_topics, on_failure=handler).run(checkpoints=tmp_path)
    assert (handler.records, handler.causes) == ([1], {Cause.RECORD})
    assert sorted(values_in(broker, topic)) == [0, 2]


def test_a_topic_that_is_deleted_under_the_job_drops_nothing(broker, tmp_path):
    topic = broker.create_topic()

    def delete_topic(n):
        broker.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in broker.admin.list_topics(timeout=60).topics)
        return n

    job = copy_job([0], sink(broker, topic, config=QUICK_TO_GIVE_UP), each=delete_topic)
    with pytest.raises(JobFailed, match=r"(?s)create the topic.*none is dropped"):
        job.run(checkpoints=tmp_path, on_bad_record="drop", checkpoint_timeout=60, max_restarts=0)


def test_keys_go_to_the_partitions_that_java_chooses(broker, tmp_path):
    keys = ["", "é", *(f"user-{n}" for n in range(100))]
    ours, javas = broker.create_topic(partitions=7), broker.create_topic(partitions=7)
    broker.console_produce(javas, [(key, 0) for key in keys])
    copy_job(keys, sink(broker, ours, key=str)).run(checkpoints=tmp_path)
    partitions = [{m.key(): m.partition() for m in broker.read(topic)} for topic in (ours, javas)]
    assert len(partitions[0]) == len(keys)
    assert partitions[0] == partitions[1]


def test_random_kills_lose_no_record(broker, streamlet):
    topic = broker.create_topic()
    streamlet.write(f"""
        from streamlet_kafka import KafkaSink
        from tests.kafka.sink_support import ENDLESS, copy_job

        sink = KafkaSink({topic!r}, key=str, bootstrap_servers={broker.bootstrap_servers!r})
        job = copy_job(range(ENDLESS), sink, splits=4, chunk=10, pause_s=0.005)
    """)
    command = ["submit", "job.py", "--checkpoints", "state", "--checkpoint-interval", "30ms"]
    kill_at_random(broker, topic, lambda: streamlet.start(*command), scaled(3, soak=20))
    before = values(broker.read(topic))
    count = max(before) + 100
    copy_job(range(count), sink(broker, topic), splits=4).run(
        checkpoints=streamlet.folder / "state"
    )
    after = values(broker.read(topic))
    assert set(after) == set(range(count))
    assert len(after) - len(before) < count, "it started over, so the kills proved nothing"
