"""KafkaSource when Kafka's replies are untrue, or do not come, on the mock cluster."""

import gc
import threading
import time

import msgspec
import pytest
from confluent_kafka import KafkaError, Producer, Uuid

from streamlet import JobFailed
from streamlet.connector import ConnectorError, Split
from streamlet_kafka._sandbox import Request
from tests.kafka.reading import Retrying, list_splits, mocked, opened, read_until, run
from tests.kafka.sink_support import kafka_clients
from tests.support.waiting import wait_until

__all__ = ["mocked", "run"]

SOON_MISSING = {"topic.metadata.propagation.max.ms": 1000}


def caught_up(chunk):
    return chunk.caught_up


def make_again(mocked, topic, values):
    mocked.server.delete_topic(topic)
    mocked.server.create_topic(topic, 1)
    mocked.producer = Producer(mocked.settings)
    mocked.write(topic, values)


def read_to_position(source, split):
    with opened(source, [split]) as [reader]:
        return read_until(reader, caught_up)[1].position


def test_no_record_of_a_topic_that_was_made_again_is_handed_over(mocked):
    topic = mocked.create()
    mocked.write(topic, range(3))
    source = mocked.source(topic, stop_at=None)
    [split] = list_splits(source)
    position = read_to_position(source, split)
    make_again(mocked, topic, range(3))
    mocked.write(topic, range(3, 9))

    with opened(source, [Split(split.id, position)]) as [reader]:
        retrying = Retrying(reader)
        with pytest.raises(ConnectorError, match=r"deleted and made again.*--allow-gap"):
            read_until(retrying, lambda chunk: chunk.payloads)

    assert set(retrying.positions) == {position}


def test_a_reader_does_not_go_on_in_a_log_that_was_cut(mocked):
    topic = mocked.create(2)
    source = mocked.source(topic, stop_at=None)
    mocked.write(topic, range(5))
    first, other = list_splits(source)
    position = read_to_position(source, first)
    mocked.server.elect_leader(topic, 0)
    for value in range(5, 10):
        mocked.write(topic, [value])
    past_the_cut = Split(first.id, msgspec.structs.replace(position, offset=8))

    # A consumer that already knows the leader has no reason of its own to look for a cut.
    with opened(source, [other]) as [neighbour]:
        read_until(neighbour, caught_up)
        lost = pytest.raises(ConnectorError, match=f"{topic}-0 from offset 8.*--allow-gap")
        with opened(source, [past_the_cut]) as [reader], lost:
            read_until(Retrying(reader), lambda chunk: chunk.payloads)


def test_a_listing_resumes_a_cut_log_where_the_logs_part(mocked):
    topic = mocked.create()
    source = mocked.source(topic)
    mocked.write(topic, range(5))
    [split] = list_splits(source)
    position = read_to_position(source, split)
    mocked.server.elect_leader(topic, 0)
    mocked.write(topic, range(5, 10))
    gaps = []

    known = {split.id: msgspec.structs.replace(position, offset=8)}
    [again] = list_splits(source, known=known, gap=lambda message, _: gaps.append(message))

    assert again.start.offset == 5
    assert "cut back to offset 5" in gaps[0]


def test_a_clean_change_of_leader_is_no_gap(mocked, run):
    topic = mocked.create()
    for value in range(3):
        mocked.write(topic, [value])
        assert run(mocked.source(topic)) == [value]
        mocked.server.elect_leader(topic, 0)


def test_a_stop_that_a_cut_log_no_longer_reaches_ends_the_run(mocked):
    topic = mocked.create()
    mocked.write(topic, range(3))
    source = mocked.source(topic)
    [split] = list_splits(source)
    beyond = Split(split.id, split.start, stop=msgspec.structs.replace(split.stop, offset=9))

    with opened(source, [beyond]) as [reader]:
        payloads, last = read_until(reader, lambda chunk: chunk.stopped)

    assert (len(payloads), last.position.offset) == (3, 3)


@pytest.mark.parametrize(
    "code", [KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED]
)
def test_a_known_topic_that_is_missing_for_a_moment_does_not_stop_the_job(mocked, run, code):
    topic = mocked.create()
    mocked.write(topic, [1])
    run(mocked.source(topic))
    mocked.write(topic, [2])
    mocked.server.set_topic_error(topic, code)
    back = threading.Timer(1, mocked.server.set_topic_error, [topic, KafkaError.NO_ERROR])
    back.start()

    try:
        assert run(mocked.source(topic)) == [2]
    finally:
        back.join()


def test_a_known_topic_that_stays_missing_stops_the_job(mocked, run):
    topic = mocked.create()
    run(mocked.source(topic))
    mocked.server.set_topic_error(topic, KafkaError.UNKNOWN_TOPIC_OR_PART)

    with pytest.raises(JobFailed, match=f'no topic "{topic}"'):
        run(mocked.source(topic, config=SOON_MISSING))


def test_a_reader_stops_once_its_topic_stays_missing(mocked):
    topic = mocked.create()
    source = mocked.source(topic, stop_at=None, config=SOON_MISSING)

    with opened(source, list_splits(source)) as [reader]:
        read_until(reader, caught_up)
        mocked.server.set_topic_error(topic, KafkaError.UNKNOWN_TOPIC_OR_PART)
        with pytest.raises(ConnectorError, match=f'no topic "{topic}"'):
            read_until(Retrying(reader), lambda chunk: chunk.payloads)


@pytest.mark.parametrize(
    "code", [KafkaError.OFFSET_OUT_OF_RANGE, KafkaError.TOPIC_AUTHORIZATION_FAILED]
)
def test_one_fetch_that_is_refused_does_not_stop_the_job(mocked, code):
    topic = mocked.create()
    source = mocked.source(topic, start_at="latest", stop_at=None)
    splits = list_splits(source)
    mocked.write(topic, [1])
    mocked.server.fail_next(Request.FETCH, code)

    with opened(source, splits) as [reader]:
        retrying = Retrying(reader)
        assert read_until(retrying, lambda chunk: chunk.payloads)[0] == [b"1"]
    assert "not final" in retrying.errors[0]


def test_a_coordinator_that_hangs_does_not_hold_up_the_stop(mocked):
    topic = mocked.create()
    source = mocked.source(topic, start_at="latest")
    positions = {split.id: split.start for split in list_splits(source)}
    source.checkpointed(positions)
    mocked.server.set_delay(3600)
    errors = []

    def report_and_close():
        try:
            source.checkpointed(positions)
        except ConnectorError as error:
            errors.append(str(error))
        source.close()

    stopping = threading.Thread(target=report_and_close, daemon=True)
    stopping.start()
    stopping.join(20)

    assert not stopping.is_alive()
    assert "offsets were not reported" in errors[0]


def test_a_report_that_is_given_up_leaves_no_client(mocked):
    """`raised` keeps the traceback alive, as the runtime does until a garbage collection."""
    source = mocked.source(mocked.create(), start_at="latest")
    positions = {split.id: split.start for split in list_splits(source)}
    before = kafka_clients()
    source.checkpointed(positions)
    mocked.server.set_delay(3600)

    with pytest.raises(ConnectorError) as raised:
        source.checkpointed(positions)

    wait_until(lambda: kafka_clients() <= before, "the client to end", timeout_s=10)
    assert "(TIMED_OUT)" in str(raised.value)


def test_confirming_the_topic_of_each_record_leaks_no_topic_id(mocked):
    def topic_ids():
        gc.collect()
        return sum(type(each) is Uuid for each in gc.get_objects())

    topic = mocked.create()
    source = mocked.source(topic, stop_at=None, config={"fetch.wait.max.ms": 5})
    before = topic_ids()

    with opened(source, list_splits(source)) as [reader]:
        for number in range(30):
            mocked.write(topic, [number])
            read_until(reader, lambda chunk: chunk.payloads)

    assert topic_ids() - before <= 1  # The last answer may have come too late to be read.


def test_one_listing_that_lacks_a_partition_is_no_gap(mocked):
    topic = mocked.create(2)
    source = mocked.source(topic)
    known = {split.id: split.start for split in list_splits(source)}
    known = {name: msgspec.structs.replace(at, topic_id="") for name, at in known.items()}
    make_again(mocked, topic, [])  # As a broker says that has not heard of the second partition.

    def catch_up():
        mocked.server.delete_topic(topic)
        mocked.server.create_topic(topic, 2)

    later = threading.Timer(1, catch_up)
    later.start()
    try:
        assert [split.id for split in list_splits(source, known=known)] == list(known)
    finally:
        later.join()


def test_a_broker_that_hangs_is_named_and_its_partition_is_not_caught_up(mocked):
    topic = mocked.create()
    source = mocked.source(topic, stop_at=None)

    with opened(source, list_splits(source)) as [reader]:
        retrying = Retrying(reader)
        read_until(retrying, caught_up)
        mocked.server.set_delay(3600)
        hung_at = time.monotonic()
        _, chunk = read_until(retrying, lambda chunk: not chunk.caught_up)
        assert not retrying.errors
        _, later = read_until(retrying, lambda chunk: (chunk.lag_s or 0) > 1)
        wait_until(lambda: retrying.read() and retrying.errors, "an error", timeout_s=20)

    assert 0 < chunk.lag_s < later.lag_s < time.monotonic() - hung_at
    assert mocked.server.bootstrap_servers in retrying.errors[0]


def test_a_quiet_partition_stays_caught_up(mocked):
    topic = mocked.create()
    source = mocked.source(topic, stop_at=None)

    with opened(source, list_splits(source)) as [reader]:
        read_until(reader, caught_up)
        quiet_until = time.monotonic() + 3
        _, chunk = read_until(reader, lambda it: it.caught_up and time.monotonic() > quiet_until)

    assert chunk.lag_s == 0


def test_a_leader_that_answers_but_serves_no_fetch_is_named(mocked):
    topic = mocked.create()
    source = mocked.source(topic, start_at="latest", stop_at=None)
    mocked.server.fail_next(Request.FETCH, *[KafkaError._TRANSPORT] * 1000)

    with opened(source, list_splits(source)) as [reader]:
        retrying = Retrying(reader)
        wait_until(lambda: retrying.read().caught_up or retrying.errors, "an error", timeout_s=20)
        assert f"leads partition {topic}-0, has served no fetch" in "".join(retrying.errors)

        mocked.server.clear_failures(Request.FETCH)
        mocked.write(topic, [1, 2])
        read_until(retrying, lambda _: len(retrying.payloads) == 2)

    assert retrying.payloads == [b"1", b"2"]
