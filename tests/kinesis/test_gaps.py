"""Records that were lost before they were read stop the job. Nothing else does."""

import re
from datetime import UTC, datetime

import pytest

from streamlet_kinesis import KinesisSource
from streamlet_kinesis._sandbox import Fault
from tests.kinesis.streams import payloads

SHARD = "shardId-000000000000"
HOUR_S = 3600


@pytest.fixture
def source(jobs, server):
    """A finite source whose job has read one record."""
    source = KinesisSource("clicks", stop_at="latest")
    server.put("clicks", payloads(["read"]))
    assert jobs.read(source) == ["read"]
    return source


def span_hours(message):
    first, last = map(datetime.fromisoformat, re.search(r"from (\S+Z) to (\S+Z)", message).groups())
    return round((last - first).total_seconds() / HOUR_S)


def raise_retention(server):
    server.records("clicks")  # The stand-in trims when it is looked at.
    server.request("IncreaseStreamRetentionPeriod", StreamName="clicks", RetentionPeriodHours=168)


def remake(server):
    server.request("DeleteStream", StreamName="clicks", EnforceConsumerDeletion=True)
    server.clock.advance(5)
    server.create_stream("clicks")


def test_a_position_past_retention_stops_the_job_until_the_gap_is_allowed(jobs, server, source):
    server.put("clicks", payloads(["lost"]))
    server.clock.advance(30 * HOUR_S)
    server.put("clicks", payloads(["kept"]))
    message = jobs.failure(source)
    assert SHARD in message
    assert "--allow-gap" in message
    assert span_hours(message) == 6
    assert jobs.read(source, allow_gap=["in"]) == ["kept"]
    assert jobs.read(source) == []


def test_allowing_a_gap_changes_nothing_where_there_is_none(jobs, server, source):
    server.put("clicks", payloads(["new"]))
    assert jobs.read(source, allow_gap=["in"]) == ["new"]


def test_a_shard_that_was_merely_quiet_resumes(jobs, server, source, consumer):
    source = KinesisSource("clicks", stop_at="latest", consumer=consumer)
    for _ in range(2):
        server.clock.advance(20 * HOUR_S)
        assert jobs.read(source) == []
    server.put("clicks", payloads(["new"]))
    assert jobs.read(source) == ["new"]


def test_retention_that_was_raised_in_time_saves_the_position(jobs, server, source):
    server.put("clicks", payloads(["saved"]))
    server.clock.advance(20 * HOUR_S)
    raise_retention(server)
    server.clock.advance(10 * HOUR_S)
    assert jobs.read(source) == ["saved"]


def test_retention_that_was_raised_too_late_hides_no_gap(jobs, server, source):
    server.put("clicks", payloads(["lost"]))
    server.clock.advance(30 * HOUR_S)
    raise_retention(server)
    server.put("clicks", payloads(["kept"]))
    assert span_hours(jobs.failure(source)) == 6


def test_a_shard_that_aged_out_unread_stops_the_job(jobs, server, source):
    server.put("clicks", payloads(["lost"]))
    server.merge("clicks", *server.split("clicks", SHARD))
    server.clock.advance(30 * HOUR_S)
    server.put("clicks", payloads(["kept"]))
    message = jobs.failure(source)
    assert f'{SHARD} of Kinesis stream "clicks" aged out' in message
    assert span_hours(message) == 6
    assert jobs.read(source, allow_gap=["in"]) == ["kept"]


def test_a_child_that_the_job_never_saw_can_have_a_gap_too(jobs, server):
    source = KinesisSource("clicks", stop_at="latest")
    server.inject("GetRecords", lambda call: server.split("clicks", SHARD) and None)
    assert jobs.read(source) == []  # It ends the parent, and a finite run lists only once.
    server.put("clicks", payloads(["lost"]))
    server.clock.advance(30 * HOUR_S)
    assert "shardId-000000000001" in jobs.failure(source)


def test_a_start_time_that_ages_out_before_the_first_read_is_a_gap(jobs, server):
    source = KinesisSource("clicks", start_at=datetime.now(UTC), stop_at="latest")
    server.put("clicks", payloads(["lost"]))
    server.clock.advance(20 * HOUR_S)
    server.inject("GetRecords", "AccessDeniedException")
    jobs.failure(source)
    server.clock.advance(10 * HOUR_S)
    assert span_hours(jobs.failure(source)) == 6


def test_a_young_child_of_a_parent_that_was_far_behind_has_no_gap(jobs, server, source):
    server.clock.advance(20 * HOUR_S)
    server.split("clicks", SHARD)
    server.put("clicks", payloads(["young"]))
    server.inject(
        "GetRecords",
        lambda call: server.clock.advance(10 * HOUR_S),
        where=lambda c: c.shard != SHARD,
    )
    assert jobs.read(source) == ["young"]


def test_a_stream_that_was_made_again_stops_the_job(jobs, server, source):
    remake(server)
    server.put("clicks", payloads(["new"]))
    message = jobs.failure(source)
    assert "deleted and made again" in message
    assert SHARD in message
    assert jobs.read(source, allow_gap=["in"]) == ["new"]


def while_reading(server, consumer, change):
    """Make a change between two reads, so that no read sees half of it."""
    point = "SubscribeToShardEvent" if consumer else "GetRecords"
    server.inject(point, lambda call: change() or (Fault.END if consumer else None))


def test_retention_that_overtakes_a_running_job_stops_it(jobs, server, consumer):
    server.settings.iterator_ttl_s = 100 * HOUR_S  # As if the job were reading, but too slowly.
    run = jobs.start(KinesisSource("clicks", consumer=consumer))
    run.checkpoint()

    def age():
        server.put("clicks", payloads(["lost"]))
        server.clock.advance(30 * HOUR_S)
        server.put("clicks", payloads(["kept"]))

    while_reading(server, consumer, age)
    message = run.failure()
    assert "past the stream's retention" in message
    assert "--allow-gap" in message
    assert run.sink.values == []


def test_a_stream_that_is_made_again_under_a_running_job_stops_it(jobs, server, consumer):
    server.put("clicks", payloads([1]))
    run = jobs.start(KinesisSource("clicks", consumer=consumer))
    run.read(1)
    while_reading(server, consumer, lambda: remake(server))
    assert "deleted and made again" in run.failure()


def test_a_stream_that_is_deleted_under_a_running_job_fails_it(jobs, server, consumer):
    server.put("clicks", payloads([1]))
    run = jobs.start(KinesisSource("clicks", consumer=consumer), checkpoint_timeout=2)
    run.read(1)
    server.request("DeleteStream", StreamName="clicks", EnforceConsumerDeletion=True)
    assert 'stream "clicks" does not exist' in run.failure()
