"""KafkaSource, on the mock cluster and on the real broker alike."""

from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition

from streamlet import Bytes, InvalidJob, JobFailed, Record
from streamlet.connector import ConnectorError
from streamlet.testing import check_source
from streamlet_kafka import KafkaSource
from tests.kafka.reading import Retrying, kafka, list_splits, mocked, opened, read_until, real, run

__all__ = ["kafka", "mocked", "real", "run"]


def test_each_partition_of_each_topic_is_read_in_order(kafka, run):
    topics = [kafka.create(3), kafka.create(2)]
    written = {}
    for topic, partition in [(topics[0], 0), (topics[0], 2), (topics[1], 1)]:
        values = written[f"{topic}-{partition}"] = list(range(partition, 6000, 2))
        kafka.write(topic, values, partition)

    records = run(kafka.source(topics).records())

    assert len(records) == sum(map(len, written.values()))
    assert {split: [r.value for r in records if r.split == split] for split in written} == written


def test_it_passes_the_conformance_check(kafka):
    topic = kafka.create(3)
    kafka.write(topic, range(6))
    kafka.write(topic, range(6, 9), partition=2)

    check_source(kafka.source(topic), list(range(9)))


def test_keys_headers_times_and_tombstones_reach_the_job(kafka, run):
    topic = kafka.create()
    headers = [("trace", b"a"), ("trace", b"\xff"), ("none", None)]
    kafka.write(topic, [b"\x00value"], key=b"k", headers=headers, timestamp=1_700_000_000_123)
    kafka.write(topic, [None, b""], timestamp=1000)

    first, tombstone, empty = run(kafka.source(topic, format=Bytes()).records())

    written_at = datetime(2023, 11, 14, 22, 13, 20, 123000, tzinfo=UTC)
    assert first == Record(b"\x00value", b"k", f"{topic}-0", "0", written_at, headers)
    assert (tombstone.value, tombstone.key, tombstone.position) == (None, None, "1")
    assert (empty.value, empty.headers) == (b"", ())


def test_a_finite_run_leaves_what_comes_later_to_the_next(kafka, run):
    topic = kafka.create(2)
    kafka.write(topic, range(5))
    source = kafka.source(topic)

    def write_more(value):
        if value == 0:
            kafka.write(topic, [5, 6])
            kafka.write(topic, [7], partition=1)

    assert run(source, write_more) == [0, 1, 2, 3, 4]
    assert sorted(run(source)) == [5, 6, 7]
    assert run(source) == []


def test_records_fetched_beyond_the_stop_are_not_handed_over(kafka):
    topic = kafka.create()
    kafka.write(topic, range(3))
    source = kafka.source(topic)
    splits = list_splits(source)
    kafka.write(topic, range(3, 9))

    with opened(source, splits) as [reader]:
        payloads, last = read_until(reader, lambda chunk: chunk.stopped)

    assert payloads == [b"0", b"1", b"2"]
    assert (last.position.offset, last.progress, last.ended) == (3, 1.0, False)


def test_latest_is_pinned_by_the_first_run(kafka, run):
    topic = kafka.create(2)
    kafka.write(topic, [1, 2])
    assert run(kafka.source(topic, start_at="latest")) == []

    kafka.write(topic, [3])
    kafka.write(topic, [4], partition=1)
    assert sorted(run(kafka.source(topic, start_at="latest"))) == [3, 4]


def test_each_record_knows_where_reading_resumes_after_it(kafka):
    topic = kafka.create()
    kafka.write(topic, range(10))
    source = kafka.source(topic)
    [split] = list_splits(source)
    with opened(source, [split]) as [reader]:
        _, chunk = read_until(reader, lambda chunk: chunk.payloads)

    resumed = source.open(split, chunk.details(0).after)
    payloads, _ = read_until(resumed, lambda chunk: chunk.stopped)
    resumed.close()

    assert list(map(int, payloads)) == list(range(1, 10))


def test_a_bad_record_stops_the_job_at_its_offset_and_is_read_again(kafka, run):
    topic = kafka.create()
    kafka.write(topic, [0, 1, b"{", 3])

    with pytest.raises(JobFailed, match=rf"(?s){topic}-0.*\b2\b"):
        run(kafka.source(topic))
    assert run(kafka.source(topic, format=Bytes()))[-2:] == [b"{", b"3"]


def test_a_restore_past_retention_is_refused_unless_the_gap_is_allowed(kafka, run):
    topic = kafka.create(2)
    kafka.write(topic, range(3))
    kafka.write(topic, [100], partition=1)
    run(kafka.source(topic))
    kafka.write(topic, range(3, 7))
    kafka.write(topic, range(7, 9))
    kafka.write(topic, [101], partition=1)
    kafka.delete_before(topic, 7)

    with pytest.raises(JobFailed, match=rf"(?s)offsets 3 to 6 of partition {topic}-0.*--allow-gap"):
        run(kafka.source(topic))
    assert run.seen == []
    assert sorted(run(kafka.source(topic, start_at="latest"), allow_gap=["in"])) == [7, 8, 101]


def test_retention_that_took_only_what_was_read_is_no_gap(kafka, run):
    topic = kafka.create()
    kafka.write(topic, range(3))
    kafka.write(topic, range(3, 6))
    kafka.delete_before(topic, 3)
    assert run(kafka.source(topic)) == [3, 4, 5]

    kafka.delete_before(topic, 6)
    kafka.write(topic, [6])
    assert run(kafka.source(topic)) == [6]


def test_a_reader_that_retention_overtakes_fails_instead_of_jumping(kafka):
    topic = kafka.create()
    source = kafka.source(topic, start_at="latest", stop_at=None)
    splits = list_splits(source)
    kafka.write(topic, range(3))
    kafka.write(topic, range(3, 6))
    kafka.delete_before(topic, 3)

    lost = pytest.raises(ConnectorError, match=f"{topic}-0 from offset 0.*--allow-gap")
    with opened(source, splits) as [reader], lost:
        read_until(Retrying(reader), lambda chunk: chunk.payloads)


def test_offsets_are_reported_to_a_group_and_never_restored_from_it(kafka, run):
    topic = kafka.create()
    kafka.write(topic, range(5))
    run(kafka.source(topic))
    kafka.write(topic, range(5, 8))

    with kafka.group(run.group) as group:
        assert group.committed([TopicPartition(topic, 0)], 60)[0].offset == 5
        group.commit(offsets=[TopicPartition(topic, 0, 7)], asynchronous=False)
        assert run(kafka.source(topic, config={"group.id": topic})) == [5, 6, 7]
    with kafka.group(topic) as group:
        assert group.committed([TopicPartition(topic, 0)], 60)[0].offset == 8


def test_a_waiting_reader_hears_of_new_records(kafka):
    topic = kafka.create()
    source = kafka.source(topic, stop_at=None)

    with opened(source, list_splits(source)) as [reader]:
        assert read_until(reader, lambda chunk: chunk.caught_up)[0] == []
        kafka.write(topic, [1])
        while reader.wait() and not (chunk := reader.read()).payloads:
            pass

    assert (chunk.payloads, chunk.caught_up, chunk.lag_s) == ([b"1"], True, 0)


def test_another_topic_under_the_same_id_is_refused(mocked, run):
    run(mocked.source(mocked.create()))

    with pytest.raises((InvalidJob, JobFailed), match="--drop-state"):
        run(mocked.source(mocked.create()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic": []}, "a name or a list"),
        ({"topic": None}, "a name or a list"),
        ({"topic": "a,b"}, "several topics as a list"),
        ({"topic": "^clicks.*"}, "no patterns"),
        ({"start_at": "beginning"}, '"earliest", "latest" or a datetime'),
        ({"start_at": datetime.fromisoformat("2024-01-01")}, "time zone"),
        ({"stop_at": "never"}, '"latest" or None'),
        ({"format": dict}, "not a format"),
        ({"config": {"auto.offset.reset": "earliest"}}, "use start_at="),
        ({"config": {"enable.auto.commit": True}}, "after each checkpoint"),
        ({"config": {"isolation.level": "read_uncommitted"}}, "committed records only"),
    ],
)
def test_wrong_arguments_are_refused_with_the_fix(options, message):
    with pytest.raises(InvalidJob, match=message):
        KafkaSource(**{"topic": "clicks", **options})
