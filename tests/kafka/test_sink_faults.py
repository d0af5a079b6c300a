"""The sink against a broker that is told to fail."""

import json
import signal
import threading
from itertools import count, islice

import pytest
from confluent_kafka import KafkaError, KafkaException

from streamlet import Cause, DeadLetter, Drop, Job, JobFailed, Retry
from streamlet_kafka import KafkaSink
from streamlet_kafka._sandbox import Request
from tests.kafka.sink_support import Handler, Scripted, copy_job, values_in

OK, INVALID = KafkaError.NO_ERROR, KafkaError.INVALID_RECORD
ONE_AT_A_TIME = {"batch.num.messages": 1, "max.in.flight": 1, "enable.idempotence": False}
IMPATIENT = {"checkpoint_interval": 0.05, "checkpoint_timeout": 3, "max_restarts": 0}


@pytest.fixture
def sink(mock):
    mock.create_topic("out", partitions=1)
    return lambda **more: KafkaSink("out", bootstrap_servers=mock.bootstrap_servers, **more)


def at(record, action):
    """A function to map with, which calls `action` as `record` passes."""

    def each(value):
        if value == record:
            action()
        return value

    return each


def test_a_rejection_that_comes_at_the_barrier_fails_the_checkpoint(mock, sink, tmp_path):
    mock.fail_next(Request.PRODUCE, OK, OK, INVALID)
    job = copy_job([0, 1, 2], sink(config=ONE_AT_A_TIME), each=at(2, lambda: mock.set_delay(0.2)))
    with pytest.raises(JobFailed, match=r'topic "out" did not take the record.*INVALID_RECORD'):
        job.run(checkpoints=tmp_path)
    mock.set_delay(0)
    assert values_in(mock, "out") == [0, 1]
    copy_job([0, 1, 2], sink()).run(checkpoints=tmp_path)
    assert values_in(mock, "out") == [0, 1, 0, 1, 2]


def test_no_later_delivery_checkpoints_past_a_rejected_record(mock, sink, tmp_path):
    mock.fail_next(Request.PRODUCE, INVALID)
    waits = Handler(lambda _: Retry(after=600))
    job = copy_job(range(5), sink(config=ONE_AT_A_TIME), on_failure=waits, chunk=1)
    with pytest.raises(JobFailed, match='sink "out" has 1 record pending'):
        job.run(checkpoints=tmp_path, **IMPATIENT)
    assert 0 not in values_in(mock, "out")
    copy_job(range(5), sink()).run(checkpoints=tmp_path)
    assert set(values_in(mock, "out")) == set(range(5))


@pytest.mark.parametrize(
    ("decision", "written"),
    [(Retry(), [0, 1, 2]), (Retry(record=9), [0, 2, 9]), (Drop(), [0, 2]), (DeadLetter(), [0, 2])],
)
def test_the_handler_settles_a_rejected_record(mock, sink, tmp_path, decision, written):
    mock.fail_next(Request.PRODUCE, OK, INVALID)
    handler = Handler(lambda _: decision)
    job = copy_job([0, 1, 2], sink(config=ONE_AT_A_TIME), on_failure=handler)
    job.run(checkpoints=tmp_path)
    job.run(checkpoints=tmp_path)
    [failure] = handler.failures
    assert (failure.record, failure.cause, failure.maybe_written) == (1, Cause.RECORD, False)
    assert isinstance(failure.error, KafkaException)
    assert failure.error.args[0].code() == INVALID
    assert sorted(values_in(mock, "out")) == written


def test_reports_find_their_records_among_many_that_encode_alike(mock, sink, tmp_path):
    rejected = [n for n in range(300) if n % 7 == 3]
    mock.fail_next(Request.PRODUCE, *(INVALID if n in rejected else OK for n in range(300)))
    handler = Handler()
    alike = sink(value=lambda _: "same", config=ONE_AT_A_TIME)
    copy_job(range(300), alike, on_failure=handler, chunk=20, pause_s=0.01).run(
        checkpoints=tmp_path
    )
    assert handler.records == rejected


def test_retrying_for_ever_ends_in_a_timeout_that_explains_itself(mock, sink, tmp_path):
    mock.fail_next(Request.PRODUCE, *[INVALID] * 1000)
    job = copy_job([0], sink(), on_failure=lambda _: Retry(after=0.05))
    with pytest.raises(
        JobFailed, match=r"1 record pending\s+last error: .*INVALID_RECORD.*attempt"
    ):
        job.run(checkpoints=tmp_path, **IMPATIENT)


def test_an_outage_is_waited_out_in_order_and_unseen_by_the_handler(mock, sink, tmp_path):
    def go_down():
        mock.set_down()
        back.start()

    back, handler = threading.Timer(0.5, mock.set_up), Handler()
    mock.fail_next(Request.PRODUCE, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._TRANSPORT)
    job = copy_job(range(3000), sink(), on_failure=handler, each=at(2000, go_down), chunk=100)
    job.run(checkpoints=tmp_path)
    back.join()
    assert values_in(mock, "out") == list(range(3000))
    assert handler.failures == []


def test_a_delivery_timeout_never_blames_the_record(mock, sink, tmp_path):
    def recover_and_retry(failure):
        mock.set_up()
        return Retry()

    handler = Handler(recover_and_retry)
    # A client that starts over from the bootstrap list drops the broker whose thread times out.
    hasty = sink(config={"delivery.timeout.ms": 500, "metadata.recovery.strategy": "none"})
    copy_job([0], hasty, on_failure=handler, each=at(0, mock.set_down)).run(checkpoints=tmp_path)
    assert {(f.cause, f.maybe_written) for f in handler.failures} == {(Cause.TRANSIENT, True)}
    assert set(values_in(mock, "out")) == {0}


def test_a_stall_is_explained_by_an_outage(mock, sink, tmp_path):
    with pytest.raises(JobFailed, match=r"1 record pending\s.*Connection refused"):
        copy_job([0], sink(), each=at(0, mock.set_down)).run(checkpoints=tmp_path, **IMPATIENT)


def test_a_stall_is_explained_by_a_partition_with_no_leader(mock, sink, tmp_path):
    mock.set_leaderless("out", 0)
    with pytest.raises(JobFailed, match=r"1 record pending\s.*partition 0 has no leader"):
        copy_job([0], sink(key=str)).run(checkpoints=tmp_path, **IMPATIENT)


def test_a_stall_with_no_sign_points_to_the_replicas(mock, sink, tmp_path):
    mock.fail_next(Request.PRODUCE, *[KafkaError.NOT_ENOUGH_REPLICAS] * 1000)
    with pytest.raises(JobFailed, match=r"1 record pending\s.*min\.insync\.replicas"):
        copy_job([0], sink()).run(checkpoints=tmp_path, **IMPATIENT)


def test_a_stall_names_the_broker_that_does_not_answer(mock, sink, tmp_path):
    def freeze():
        mock.set_delay(60)

    job = copy_job([0], sink(config={"statistics.interval.ms": 200}), each=at(0, freeze))
    with pytest.raises(JobFailed, match=f"no answer from broker 1 at {mock.bootstrap_servers}"):
        job.run(checkpoints=tmp_path, **IMPATIENT)


def test_a_dead_producer_restarts_the_job(mock, sink, tmp_path, caplog):
    mock.fail_next(Request.PRODUCE, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER)
    handler = Handler()
    copy_job([0, 1], sink(), on_failure=handler).run(checkpoints=tmp_path)
    assert "producer cannot go on: a broker may have lost records" in caplog.text
    assert (values_in(mock, "out"), handler.failures) == ([0, 1], [])


def test_a_stop_during_an_outage_fails_and_loses_nothing(mock, sink, streamlet):
    streamlet.write("""
        from streamlet_kafka import KafkaSink
        from tests.kafka.sink_support import ENDLESS, copy_job

        def show(number):
            print(number, flush=True)
            return number

        job = copy_job(range(ENDLESS), KafkaSink("out"), each=show, chunk=1, pause_s=0.02)
    """)
    flags = ["--checkpoints", "state", "--checkpoint-interval", "50ms", "--stop-timeout", "1s"]
    env = {"KAFKA_BOOTSTRAP_SERVERS": mock.bootstrap_servers}
    run = streamlet.start("submit", "job.py", *flags, env=env)
    run.wait_until(lambda: len(values_in(mock, "out")) > 5, "output")
    mock.set_down()
    shown = len(run.stdout.split())
    run.wait_until(lambda: len(run.stdout.split()) > shown + 1, "a record during the outage")
    run.signal(signal.SIGTERM).wait(code=1, timeout_s=20)
    mock.set_up()
    count = len(run.stdout.split())
    copy_job(range(count), sink()).run(checkpoints=streamlet.folder / "state")
    assert set(values_in(mock, "out")) == set(range(count))


def test_records_gathered_for_a_distant_broker_all_arrive_in_order(mock, sink, tmp_path):
    round_trips_us = [0]

    def note(sample):
        round_trips_us.extend(it["rtt"]["avg"] for it in json.loads(sample)["brokers"].values())

    def script():
        while max(round_trips_us) < 20_000:
            yield [next(numbers)]
        for size in [1, 2, 90] * 10:  # The largest is more than the queue holds.
            yield list(islice(numbers, size))

    numbers = count()
    mock.set_delay(0.03)
    config = {"statistics.interval.ms": 100, "stats_cb": note, "queue.buffering.max.messages": 70}
    job = Job("distant")
    job.source(Scripted(script()), id="in").sink(sink(config=config), id="out")
    job.run(checkpoints=tmp_path, checkpoint_interval=0.2, checkpoint_timeout=20, max_restarts=0)
    mock.set_delay(0)
    assert values_in(mock, "out") == list(range(next(numbers)))


def test_a_client_id_that_spoils_the_statistics_does_no_harm(mock, sink, tmp_path):
    samples = []

    def script():
        while not samples:
            yield []
        yield [1]

    config = {"client.id": 'a "test"', "statistics.interval.ms": 50, "stats_cb": samples.append}
    job = Job("quoted")
    job.source(Scripted(script()), id="in").sink(sink(config=config), id="out")
    job.run(checkpoints=tmp_path, max_restarts=0)
    assert values_in(mock, "out") == [1]
