"""KafkaSource under outages, slow readers and many partitions, on the mock cluster."""

import contextlib
import ctypes
import json
import sys
import threading
import time

import psutil
import pytest
from confluent_kafka import KafkaError, TopicPartition

from streamlet import Bytes, JobFailed, TransientError
from streamlet_kafka._sandbox import Request
from streamlet_kafka._source.inbox import PartitionInbox
from streamlet_kafka._source.positions import Partition, Position
from tests.kafka.reading import Retrying, list_splits, mocked, opened, read_until, run
from tests.support.waiting import wait_until

__all__ = ["mocked", "run"]


def test_failed_fetches_lose_and_repeat_nothing(mocked, run):
    topic = mocked.create()
    for start in range(0, 50, 10):
        mocked.write(topic, range(start, start + 10))
    errors = [KafkaError._TRANSPORT, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.UNKNOWN]
    mocked.server.fail_next(Request.FETCH, *(c for error in errors for c in (0, error)))

    assert run(mocked.source(topic, config={"fetch.error.backoff.ms": 10})) == list(range(50))


def test_an_outage_is_an_error_and_not_a_quiet_partition(mocked):
    topic = mocked.create()
    mocked.write(topic, [1])
    source = mocked.source(topic, stop_at=None)

    with opened(source, list_splits(source)) as [reader]:
        assert read_until(reader, lambda chunk: chunk.caught_up)[0] == [b"1"]
        mocked.server.set_down()
        retrying = Retrying(reader)
        read_until(
            retrying, lambda _: "no Kafka broker answers at" in "".join(retrying.errors[-1:])
        )

        mocked.server.set_leaderless(topic, 0)
        mocked.server.set_up()
        read_until(retrying, lambda _: f"no leader for partition {topic}-0" in retrying.errors[-1])
        mocked.server.set_leaderless(topic, 0, False)
        mocked.write(topic, [2])
        assert read_until(retrying, lambda chunk: chunk.payloads)[0] == [b"2"]


def test_a_group_that_refuses_offsets_is_only_a_warning(mocked, run, caplog):
    topic = mocked.create()
    mocked.write(topic, [1])
    mocked.server.fail_next(Request.OFFSET_COMMIT, *[KafkaError.UNKNOWN_MEMBER_ID] * 20)

    assert run(mocked.source(topic)) == [1]
    assert "set another group.id" in caplog.text


def test_a_job_that_is_slow_to_read_has_nothing_fetched_twice(mocked):
    topic, fetched = mocked.create(7), []
    for partition in range(1, 7):  # 24 MB, which is more than the source buffers.
        mocked.write(topic, [bytes(40_000)] * 100, partition)
    config = {
        "statistics.interval.ms": 20,
        "stats_cb": lambda text: fetched.append(json.loads(text)["rxmsgs"]),
    }
    source = mocked.source(topic, format=Bytes(), stop_at=None, config=config)

    with opened(source, list_splits(source)) as [empty, *full]:
        time.sleep(0.5)  # The job is busy while the buffer fills, and after one read of nothing.
        assert not empty.read().payloads
        time.sleep(0.3)
        readers = list(map(Retrying, full))

        def have_all():
            for reader in readers:
                reader.read()
            return all(len(reader.payloads) == 100 for reader in readers)

        wait_until(have_all, "every record")
        wait_until(lambda: max(fetched) >= 600, "the statistics")
    assert max(fetched) == 600


def test_unread_partitions_neither_starve_the_others_nor_lose_their_records(mocked):
    topic = mocked.create(17)
    payloads = [str(number).encode().ljust(40_000) for number in range(100)]
    for partition in range(1, 17):  # 64 MB, which is more than the source buffers.
        mocked.write(topic, payloads, partition)
    source = mocked.source(topic, format=Bytes(), stop_at=None)
    first, *rest = list_splits(source)

    with opened(source, [first, *rest]) as [reader, *unread]:
        for number in range(8):
            mocked.write(topic, [number])
            assert read_until(reader, lambda chunk: chunk.payloads)[0] == [b"%d" % number]

        mocked.server.set_down()
        read = [[] for _ in unread]
        for late_reader, got in zip(unread, read, strict=True):
            with contextlib.suppress(TransientError):
                while more := late_reader.read().payloads:
                    got += more
        assert sum(len(payload) for got in read for payload in got) < 40 * 2**20
        mocked.server.set_up()

        def have_all():
            for late_reader, got in zip(unread, read, strict=True):
                with contextlib.suppress(TransientError):
                    got += late_reader.read().payloads
            return all(len(got) >= len(payloads) for got in read)

        wait_until(have_all, "the unread partitions' records")
    assert all(got == payloads for got in read)


@pytest.mark.parametrize(
    "bulk", [{"key": bytes(100_000)}, {"headers": [("a", bytes(100_000))]}], ids=["key", "header"]
)
def test_keys_and_headers_count_towards_the_buffer(mocked, bulk):
    topic = mocked.create()
    mocked.write(topic, range(10), **bulk)
    with mocked.group("sizes") as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        messages = consumer.consume(10, 60)
    inbox = PartitionInbox(Partition(topic, 0), Position(0), None)

    inbox.add(messages, end_offset=10)

    assert 1_000_000 < inbox.size_bytes < 1_100_000


def test_a_header_name_that_is_not_utf_8_does_not_stop_the_partition(mocked, caplog):
    topic = mocked.create()
    name = "".join(["na", "me"])  # Python's producer sends only text, so spoil its last byte.
    ctypes.memset(id(name) + sys.getsizeof(name) - 2, 0xFF, 1)
    mocked.write(topic, [1] * 200, headers=[(name, b"x"), ("sound", b"y"), (name, None)])
    source = mocked.source(topic)

    with opened(source, list_splits(source)) as [reader]:
        payloads, chunk = read_until(reader, lambda chunk: chunk.payloads)

    assert {chunk.details(index).headers for index in range(len(payloads))} == {()}
    assert "not UTF-8" in caplog.text


def test_hundreds_of_partitions_share_one_consumer(mocked):
    topic = mocked.create(300)
    for partition in range(300):
        mocked.send(topic, [partition], partition)
    mocked.flush()
    source = mocked.source(topic, stop_at=None)
    splits = list_splits(source)
    process = psutil.Process()
    threads, files = process.num_threads(), process.num_fds()

    with opened(source, splits) as readers:
        read = [read_until(reader, lambda chunk: chunk.caught_up)[0] for reader in readers]
        assert process.num_threads() - threads < 20
        assert process.num_fds() - files < 40

    assert read == [[b"%d" % partition] for partition in range(300)]
    wait_until(lambda: "kafka-fetcher" not in [thread.name for thread in threading.enumerate()])


def test_two_readers_of_one_partition_do_not_disturb_each_other(mocked):
    topic = mocked.create()
    mocked.write(topic, range(3))
    source = mocked.source(topic)

    with opened(source, list_splits(source) * 2) as readers:
        for reader in readers:
            assert read_until(reader, lambda chunk: chunk.stopped)[0] == [b"0", b"1", b"2"]


def test_a_setting_that_librdkafka_does_not_know_is_named(mocked, run):
    with pytest.raises(JobFailed, match=r"config is not valid.*no\.such\.setting"):
        run(mocked.source(mocked.create(), config={"no.such.setting": 1}))
