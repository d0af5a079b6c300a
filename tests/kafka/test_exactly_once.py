"""The exactly-once sink while it runs: rejections, limits and ACLs."""

import random

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from streamlet import Cause, JobFailed, Retry
from streamlet.testing import check_sink
from streamlet_kafka import KafkaSink
from tests.kafka.sink_counting import committed
from tests.kafka.sink_support import Handler, copy_job, values_in
from tests.support.waiting import wait_until

SMALL = {"max.message.bytes": "4000"}
ONE_EPOCH = {"checkpoint_interval": 300, "max_restarts": 0}


def sink(broker, topic, **arguments):
    arguments.setdefault("bootstrap_servers", broker.bootstrap_servers)
    return KafkaSink(topic, guarantee="exactly-once", **arguments)


def test_it_keeps_the_contract_of_a_transactional_sink(broker):
    topic = broker.create_topic()
    check_sink(sink(broker, topic), ["a", "b", "c"], lambda: values_in(broker, topic))


def test_default_flags_suit_a_default_broker(broker, tmp_path):
    topic = broker.create_topic(partitions=1)
    to_topic = sink(broker, topic, key=str, value=lambda n: n or None, headers=lambda n: {"h": "v"})
    copy_job(range(3), to_topic).run(checkpoints=tmp_path)
    wait_until(lambda: broker.read(topic))
    assert [(m.key(), m.value(), m.headers()) for m in broker.read(topic)] == [
        (b"0", None, [("h", b"v")]),
        (b"1", b"1", [("h", b"v")]),
        (b"2", b"2", [("h", b"v")]),
    ]


def test_a_topic_function_keeps_its_marker_on_a_topic_that_stays_empty(broker, tmp_path):
    *topics, marker_topic = (broker.create_topic(partitions=1) for _ in range(3))
    for count in (2, 4):
        to_topics = sink(broker, lambda n: topics[n % 2], marker_topic=marker_topic)
        copy_job(range(count), to_topics).run(checkpoints=tmp_path)
    assert [committed(broker, topic) for topic in topics] == [[0, 2], [1, 3]]
    assert broker.end_offsets(marker_topic) == [0]


def is_bad(n):
    """One in five, so that a batch seldom has just one bad record, which takes aborts to find."""
    return n % 5 == 2


REJECTIONS = {
    # Largest first, so that no rejection says anything of the next one.
    "oversize": (SMALL, {"key": str, "value": lambda n: [n, "x" * (15_000 - n) * is_bad(n)]}),
    "no key": (
        {"cleanup.policy": "compact"},
        {"key": lambda n: None if is_bad(n) else n, "value": lambda n: [n, ""]},
    ),
}


@pytest.mark.parametrize(("config", "arguments"), REJECTIONS.values(), ids=REJECTIONS)
def test_a_thousand_rejections_in_one_epoch_are_a_thousand_dead_letters(
    broker, streamlet, config, arguments
):
    topic = broker.create_topic(partitions=1, config=config)
    job = copy_job(range(5000), sink(broker, topic, **arguments))
    job.run(checkpoints=streamlet.folder / "state", on_bad_record="dead-letter", **ONE_EPOCH)
    letters = streamlet.dead_letters("state")
    assert sorted(int(letter["payload"]) for letter in letters) == list(range(2, 5000, 5))
    assert [n for n, _ in committed(broker, topic)] == [n for n in range(5000) if not is_bad(n)]
    # Each good record is tried once and written once, and each abort takes one more offset.
    assert sum(broker.end_offsets(topic)) < 2 * 4000 + 100


def test_a_record_that_is_refused_alone_in_its_batch_is_not_tried_again(broker, tmp_path):
    """That would shorten all batches, and each later bad record would then cost an abort."""
    config, arguments = REJECTIONS["no key"]
    topic = broker.create_topic(partitions=1, config=config)
    job = copy_job([2], sink(broker, topic, **arguments))
    job.run(checkpoints=tmp_path, on_bad_record="drop", **ONE_EPOCH)
    assert broker.end_offsets(topic) == [1]


def test_a_retried_record_is_written_once(broker, tmp_path):
    topic = broker.create_topic(partitions=1, config=SMALL)
    handler = Handler(lambda failure: Retry(record="short") if failure.attempt > 1 else Retry())
    job = copy_job(["a", "x" * 5000, "b"], sink(broker, topic), on_failure=handler)
    job.run(checkpoints=tmp_path, **ONE_EPOCH)
    assert [(f.attempt, f.cause, f.maybe_written) for f in handler.failures] == [
        (1, Cause.RECORD, False),
        (2, Cause.RECORD, False),
    ]
    assert sorted(committed(broker, topic)) == ["a", "b", "short"]


def test_compressed_records_are_not_judged_by_their_size(broker, tmp_path):
    topic, handler = broker.create_topic(partitions=1, config=SMALL), Handler()
    records = [random.Random(0).randbytes(5000).hex(), "x" * 20_000]
    to_topic = sink(broker, topic, config={"compression.type": "gzip", "batch.size": 2000})
    copy_job(records, to_topic, on_failure=handler).run(checkpoints=tmp_path, **ONE_EPOCH)
    assert (handler.records, committed(broker, topic)) == (records[:1], records[1:])


def test_a_record_that_fails_the_job_leaves_no_output_and_no_open_transaction(broker, tmp_path):
    topic = broker.create_topic(partitions=1)
    slowly = {"chunk": 1, "pause_s": 0.3}
    job = copy_job([1, 1, 0], sink(broker, topic, value=lambda n: 1 / n), **slowly)
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        job.run(checkpoints=tmp_path, **ONE_EPOCH)
    assert committed(broker, topic) == []


def set_size_limit(broker, topic, size_bytes):
    entry = ConfigEntry(
        "max.message.bytes", str(size_bytes), incremental_operation=AlterConfigOpType.SET
    )
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    broker.admin.incremental_alter_configs([resource])[resource].result()
    wait_until(
        lambda: (
            broker.admin.describe_configs([resource])[resource].result()[entry.name].value
            == entry.value
        )
    )


def test_a_restore_keeps_output_that_the_topic_no_longer_takes(counting, broker):
    counting.crash("before commit")
    set_size_limit(broker, counting.topic, 85)  # A transaction's end takes 78 bytes.
    with pytest.raises(JobFailed, match=r"which the checkpoint keeps.*max\.message\.bytes"):
        counting.run(on_bad_record="drop")
    set_size_limit(broker, counting.topic, 1000)
    counting.finish()


def test_a_large_epoch_is_committed_however_long_the_interval(broker, tmp_path):
    topic, seen = broker.create_topic(partitions=1), []

    def watch(n):
        if n == 199:
            seen.extend(broker.end_offsets(topic, "read_committed"))
        return n

    to_topic = sink(broker, topic, value=lambda _: "x" * 500_000)
    job = copy_job(range(200), to_topic, each=watch, chunk=5, pause_s=0.05)
    job.run(checkpoints=tmp_path, checkpoint_interval=86_400, max_restarts=0)
    assert seen[0] >= 60


def test_a_slow_epoch_is_committed_before_its_transaction_expires(broker, tmp_path):
    topic = broker.create_topic(partitions=1)
    to_topic = sink(broker, topic, config={"transaction.timeout.ms": 5000})
    copy_job(range(65), to_topic, chunk=1, pause_s=0.1).run(checkpoints=tmp_path, **ONE_EPOCH)
    assert committed(broker, topic) == list(range(65))


def test_a_transaction_timeout_over_the_brokers_cap_is_explained(broker, tmp_path):
    to_topic = sink(broker, broker.create_topic(), config={"transaction.timeout.ms": 3_600_000})
    with pytest.raises(JobFailed, match=r"broker's transaction\.max\.timeout\.ms"):
        copy_job([1], to_topic).run(checkpoints=tmp_path)


@pytest.mark.parametrize("withheld", [None, "TRANSACTIONAL_ID", "GROUP", "TOPIC"])
def test_the_documented_acls_are_enough_and_each_is_needed(secured, tmp_path, withheld):
    topic = secured.create_topic(partitions=1)
    secured.allow("WRITE", "TOPIC", topic)
    acls = {
        "TRANSACTIONAL_ID": ("WRITE", "streamlet-test-"),
        "GROUP": ("READ", "streamlet-test-"),
        "TOPIC": ("READ", topic),
    }
    for resource, (operation, name) in acls.items():
        if resource != withheld:
            secured.allow(operation, resource, name, prefixed=True)
    login = {"bootstrap_servers": secured.sasl_servers, "config": secured.login()}
    job = copy_job([1], sink(secured, topic, **login))
    if withheld:
        with pytest.raises(JobFailed, match=f"{withheld}_AUTHORIZATION_FAILED.*exactly-once needs"):
            job.run(checkpoints=tmp_path, on_bad_record="drop")
    else:
        job.run(checkpoints=tmp_path)
    assert committed(secured, topic) == ([] if withheld else [1])


def test_a_user_who_may_not_write_to_the_topic_is_told_so(secured, tmp_path):
    topic = secured.create_topic()
    secured.allow("READ", "TOPIC", topic)
    secured.allow("WRITE", "TRANSACTIONAL_ID", "streamlet-", prefixed=True)
    secured.allow("READ", "GROUP", "streamlet-", prefixed=True)
    login = {"bootstrap_servers": secured.sasl_servers, "config": secured.login()}
    job = copy_job([1], sink(secured, topic, **login))
    with pytest.raises(JobFailed, match=r"TOPIC_AUTHORIZATION_FAILED.*needs Write on the topics"):
        job.run(checkpoints=tmp_path, on_bad_record="drop", checkpoint_timeout=30, max_restarts=0)
