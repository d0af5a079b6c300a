"""Subscriptions: however one ends, the next takes up with no gap and no duplicate."""

from contextlib import closing
from itertools import takewhile

import pytest

from streamlet import Bytes
from streamlet_kinesis import JobManaged, KinesisSource
from streamlet_kinesis._sandbox import Fault
from tests.kinesis.jobs import Collector, first_listing
from tests.kinesis.streams import aggregate, payloads
from tests.kinesis.tls import behind_tls
from tests.support.waiting import wait_until

EVENT = "SubscribeToShardEvent"


def fan_out(stream="clicks", **options):
    return KinesisSource(stream, consumer=JobManaged("reader"), **options)


def test_every_way_for_a_subscription_to_break_is_healed(jobs, server):
    server.settings.page_records = 2
    faults = [
        Fault.END,
        Fault.HANG_UP,
        Fault.GARBLE,
        Fault.STALL,
        "InternalFailureException",
        "KMSThrottlingException",
        "ResourceInUseException",
        "ResourceNotFoundException",
    ]
    server.create_stream("shaky", shards=len(faults))
    shards = server.open_shards("shaky")
    server.put("shaky", payloads(range(80)))
    for shard, fault in zip(shards, faults, strict=True):
        server.inject(EVENT, fault, after=2, where=lambda call, id=shard: call.shard == id)
    assert sorted(jobs.read(fan_out("shaky", stop_at="latest"))) == list(range(80))
    assert all(len(server.calls("SubscribeToShard", shard=shard)) > 1 for shard in shards)
    assert not server.calls("GetRecords")


def test_a_first_subscription_that_is_in_use_is_tried_again(jobs, server):
    server.put("clicks", payloads([1]))
    server.inject("SubscribeToShard", "ResourceInUseException")
    assert jobs.read(fan_out(stop_at="latest")) == [1]
    first, second = server.calls("SubscribeToShard")
    assert second.at_s - first.at_s > 0.5


def test_an_idle_subscription_is_renewed_from_its_continuation_in_silence(jobs, server, caplog):
    run = jobs.start(fan_out())
    run.wait_until(lambda: len(server.calls(EVENT)) > 1)
    server.clock.advance(301)
    server.put("clicks", payloads([1]))
    assert run.read(1) == [1]
    renewal = server.calls("SubscribeToShard")[1].request["StartingPosition"]
    assert renewal["Type"] == "AFTER_SEQUENCE_NUMBER"
    assert "trying again" not in caplog.text


def test_subscriptions_that_end_during_a_stall_use_up_no_retries(jobs, server, caplog):
    server.settings.page_records = 1
    records = [b"%d" % number + bytes(500_000) for number in range(60)]
    server.put("clicks", records)
    sink = Collector()
    sink.stalled = True
    run = jobs.start(fan_out(format=Bytes(), stop_at="latest"), sink=sink, checkpoint_interval=3600)
    run.wait_until(lambda: len(server.calls(EVENT)) > 2)
    server.clock.advance(600)
    sink.stalled = False
    assert run.finish() == records
    assert len(server.calls("SubscribeToShard")) == 2
    assert "trying again" not in caplog.text


def test_subscriptions_that_never_deliver_end_the_job(jobs, server):
    server.inject(EVENT, Fault.END, times=None)
    assert "ended early" in jobs.failure(fan_out(), checkpoint_timeout=2)


@pytest.mark.parametrize("point", ["SubscribeToShard", EVENT])
def test_a_lasting_error_fails_the_job(jobs, server, point):
    server.inject(point, "KMSAccessDeniedException", times=None)
    assert "KMS key" in jobs.failure(fan_out())


def test_a_subscription_is_read_over_tls(jobs, server, tmp_path, monkeypatch):
    with behind_tls(server.url, tmp_path) as (url, certificate):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        run = jobs.start(fan_out(format=Bytes()))
        records = [b"small", bytes(900_000), b"small again"]
        for count, record in enumerate(records, 1):
            server.put("clicks", [record])
            assert run.read(count) == records[:count]
        run.crash()
    assert len(server.calls("SubscribeToShard")) == 1


def test_a_job_switches_between_polling_and_fan_out_inside_an_aggregate(jobs, server):
    server.put("clicks", [aggregate(("key", data) for data in payloads(range(400))), b"400"])
    read = jobs.read_until_crash(KinesisSource("clicks"), 2)
    read += jobs.read_until_crash(fan_out(), 2)
    assert len(read) < 400
    assert read + jobs.read(KinesisSource("clicks", stop_at="latest")) == list(range(401))


def caught_up_reader():
    source = fan_out()
    [split] = source.splits(first_listing())
    reader = source.open(split, split.start)
    wait_until(lambda: reader.read().caught_up, "an empty event")
    return closing(reader)


def test_a_subscription_that_has_gone_silent_is_not_caught_up(server):
    with caught_up_reader() as reader:
        stall = server.inject(EVENT, Fault.STALL)
        wait_until(lambda: stall.hits)
        wait_until(lambda: reader.read().caught_up, "the events that were under way")
        server.put("clicks", payloads([1]))
        # The subscription is given up, with an error, some seconds after this.
        wait_until(lambda: reader.wait() and not reader.read().caught_up, "the reader to doubt")


def test_an_empty_event_that_waited_in_the_socket_does_not_say_caught_up(server):
    def events_are_sent(count):
        wanted = len(server.calls(EVENT)) + count
        wait_until(lambda: len(server.calls(EVENT)) >= wanted)

    with caught_up_reader() as reader:
        events_are_sent(2)
        server.put("clicks", payloads([1]))
        events_are_sent(3)
        chunks = list(takewhile(lambda chunk: not chunk.payloads, iter(reader.read, None)))
    assert {chunk.caught_up for chunk in chunks} == {False}
