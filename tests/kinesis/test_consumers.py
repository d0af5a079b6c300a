"""Registering, losing and removing a fan-out consumer."""

import threading

import pytest

from streamlet_kinesis import JobManaged, KinesisSource, SelfManaged
from streamlet_kinesis._sandbox import Fault
from tests.kinesis.streams import payloads

MANAGED = JobManaged("reader")


def consumers(server):
    summary = server.request("DescribeStreamSummary", StreamName="clicks")
    stream = summary["StreamDescriptionSummary"]["StreamARN"]
    return [
        c["ConsumerARN"]
        for c in server.request("ListStreamConsumers", StreamARN=stream)["Consumers"]
    ]


def deregister(server):
    [arn] = consumers(server)
    server.request("DeregisterStreamConsumer", ConsumerARN=arn)


def subscribed_with(server):
    return {call.request["ConsumerARN"] for call in server.calls("SubscribeToShard")}


def test_a_consumer_that_is_being_deleted_is_waited_out(jobs, server):
    server.settings.consumer_delay_s = 100
    server.create_consumer("clicks", "reader")
    deregister(server)
    server.put("clicks", payloads([1]))
    run = jobs.start(KinesisSource("clicks", consumer=MANAGED))

    def looked_again():
        looks = len(server.calls("DescribeStreamConsumer"))
        run.wait_until(lambda: len(server.calls("DescribeStreamConsumer")) >= looks + 2)

    looked_again()
    assert not server.calls("RegisterStreamConsumer")
    server.clock.advance(101)
    run.wait_until(lambda: server.calls("RegisterStreamConsumer"))
    looked_again()
    assert not server.calls("SubscribeToShard")  # It is still CREATING.
    server.clock.advance(101)
    assert run.read(1) == [1]


def test_ten_jobs_that_race_to_register_converge_on_one_consumer(jobs, server, tmp_path, caplog):
    everyone = threading.Barrier(10, timeout=60)

    def line_up(call):
        everyone.wait()

    server.inject("RegisterStreamConsumer", line_up, times=10)
    server.put("clicks", payloads([1]))
    runs = [
        jobs.start(
            KinesisSource("clicks", consumer=MANAGED),
            checkpoints=tmp_path / str(number),
            checkpoint_interval=3600,
        )
        for number in range(10)
    ]
    assert [run.read(1) for run in runs] == [[1]] * 10
    for run in runs:
        run.sink.crashed = True
    errors = [call.error for call in server.calls("RegisterStreamConsumer")]
    assert (errors.count(None), errors.count("ResourceInUseException")) == (1, 9)
    assert "RegisterStreamConsumer" not in caplog.text  # Losing the race is no error.
    assert subscribed_with(server) == set(consumers(server))


def test_a_consumer_that_is_deleted_mid_run_is_registered_again(jobs, server):
    server.request("DeleteStream", StreamName="clicks")
    server.create_stream("clicks", shards=4)
    server.put("clicks", payloads(range(8)))
    run = jobs.start(KinesisSource("clicks", consumer=MANAGED))
    run.read(8)
    server.clock.advance(2)  # An ARN ends in the second of its registration.
    deregister(server)
    server.put("clicks", payloads(range(8, 16)))
    assert sorted(run.read(16)) == list(range(16))
    assert len(server.calls("RegisterStreamConsumer")) == 2
    assert len(subscribed_with(server)) == 2


def test_a_consumer_that_vanishes_just_before_a_subscription_finishes_no_shard(jobs, server):
    server.put("clicks", payloads([1]))
    server.inject("SubscribeToShard", lambda call: deregister(server))
    assert jobs.read(KinesisSource("clicks", consumer=MANAGED, stop_at="latest")) == [1]


def test_registration_outlasts_passing_faults(jobs, server):
    server.put("clicks", payloads([1]))
    server.inject("DescribeStreamConsumer", Fault.GARBLE)
    server.inject("RegisterStreamConsumer", Fault.LOSE_REPLY)
    assert jobs.read(KinesisSource("clicks", consumer=MANAGED, stop_at="latest")) == [1]


def test_attempts_to_register_come_to_an_end(jobs, server):
    server.settings.max_consumers = 0
    message = jobs.failure(KinesisSource("clicks", consumer=MANAGED), checkpoint_timeout=2)
    assert "RegisterStreamConsumer" in message
    assert "LimitExceededException" in message


def test_a_managed_consumer_outlives_failures_and_stops_but_not_a_drain(jobs, server):
    source = KinesisSource("clicks", consumer=MANAGED)

    def running():
        server.put("clicks", payloads([1]))
        run = jobs.start(source)
        run.read(1)
        return run

    running().crash()
    [arn] = consumers(server)
    running().stop()
    assert consumers(server) == [arn]
    running().stop("--drain")
    assert consumers(server) == []
    assert len(server.calls("RegisterStreamConsumer")) == 1


def test_a_finite_job_removes_its_consumer(jobs, server):
    jobs.read(KinesisSource("clicks", consumer=MANAGED, stop_at="latest"))
    assert server.calls("RegisterStreamConsumer")
    assert consumers(server) == []


@pytest.mark.parametrize("by", ["name", "arn"])
def test_a_self_managed_consumer_is_used_and_left_alone(jobs, server, by):
    arn = server.create_consumer("clicks", "mine")
    server.put("clicks", payloads([1]))
    consumer = SelfManaged(arn if by == "arn" else "mine")
    assert jobs.read(KinesisSource("clicks", consumer=consumer, stop_at="latest")) == [1]
    assert consumers(server) == [arn]


def test_a_self_managed_consumer_that_is_gone_fails_the_job_and_finishes_no_shard(jobs, server):
    server.create_consumer("clicks", "mine")
    server.put("clicks", payloads([1]))
    source = KinesisSource("clicks", consumer=SelfManaged("mine"))
    run = jobs.start(source, checkpoint_timeout=2)
    run.read(1)
    run.checkpoint()
    deregister(server)
    assert 'consumer "mine" of Kinesis stream "clicks" is missing: register it' in run.failure()
    assert "is missing" in jobs.failure(source, max_restarts=10)
    assert not server.calls("RegisterStreamConsumer")

    server.put("clicks", payloads([2]))
    assert jobs.read(KinesisSource("clicks", stop_at="latest")) == [2]


def test_another_streams_consumer_is_refused(jobs, server):
    server.create_stream("other")
    consumer = SelfManaged(server.create_consumer("other", "mine"))
    assert "stream/other" in jobs.failure(KinesisSource("clicks", consumer=consumer))
    assert not server.calls("SubscribeToShard")
