"""No single reply ends a shard, reports a gap, or stops a job that was working."""

import contextlib
import time

import boto3
import pytest

from streamlet import FailurePolicy, JobFailed, TransientError
from streamlet.connector import ConnectorError
from streamlet_kinesis import JobManaged, KinesisSink, KinesisSource, SelfManaged
from streamlet_kinesis._sandbox import Fault, Refusal, Rewrite
from tests.kinesis.jobs import first_listing
from tests.kinesis.streams import payloads
from tests.support.waiting import wait_until

EVENT = "SubscribeToShardEvent"
ENTRY = "PutRecordsEntry"
SHARD = "shardId-000000000000"
FALSE_END = Rewrite(
    lambda page: page.update(NextShardIterator=None, ContinuationSequenceNumber=None)
)


class Eager(KinesisSource):
    list_every_s = 0.05


def page_point(consumer):
    return EVENT if consumer else "GetRecords"


def without(shard):
    return Rewrite(lambda r: r.update(Shards=[s for s in r["Shards"] if s["ShardId"] != shard]))


def signature_expired(call):
    raise Refusal("InvalidSignatureException", "Signature expired: 20260101T000000Z is now earlier")


def listed_again(run, server):
    wanted = len(server.calls("ListShards")) + 4
    run.wait_until(lambda: len(server.calls("ListShards")) >= wanted, "more listings")


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_a_page_with_no_way_on_and_no_children_ends_no_shard(jobs, server, consumer, closed):
    server.settings.page_records = 2
    server.put("clicks", payloads(range(4)))
    if closed:
        server.split("clicks", SHARD)
    rule = server.inject(page_point(consumer), FALSE_END)
    assert jobs.read(KinesisSource("clicks", stop_at="latest", consumer=consumer)) == [0, 1, 2, 3]
    assert rule.hits


def test_a_closed_shard_ends_on_a_server_that_never_names_children(jobs, server, consumer):
    server.put("clicks", payloads([1]))
    server.split("clicks", SHARD)
    server.put("clicks", payloads([2]))
    childless = Rewrite(lambda page: page.pop("ChildShards", None))
    server.inject(page_point(consumer), childless, times=None)
    assert jobs.read(KinesisSource("clicks", stop_at="latest", consumer=consumer)) == [1, 2]


def test_an_open_shard_that_keeps_seeming_to_end_stops_the_job_and_stays_unfinished(jobs, server):
    source = KinesisSource("clicks", stop_at="latest")
    rule = server.inject("GetRecords", FALSE_END, times=None)
    assert "is not listed as closed" in jobs.failure(source, checkpoint_timeout=2)
    rule.clear()
    server.put("clicks", payloads([1]))
    assert jobs.read(source) == [1]


@pytest.mark.parametrize(
    ("point", "effect", "times"),
    [
        ("ListShards", without(SHARD), 1),
        ("ListShards", without("shardId-000000000001"), 1),
        ("ListShards", Rewrite(lambda reply: reply["Shards"].clear()), 3),
        ("ListShards", "ResourceNotFoundException", 1),
        ("ListShards", "AccessDeniedException", 1),
        (
            "DescribeStreamSummary",
            Rewrite(lambda r: r["StreamDescriptionSummary"].update(StreamCreationTimestamp=1e9)),
            1,
        ),
    ],
    ids=["no finished shard", "no open shard", "empty", "no stream", "denied", "another stream"],
)
def test_an_untrue_listing_stops_nothing_and_repeats_nothing(jobs, server, point, effect, times):
    server.put("clicks", payloads([1]))
    server.split("clicks", SHARD)
    server.put("clicks", payloads([2]))
    run = jobs.start(Eager("clicks"))
    run.read(2)
    rule = server.inject(point, effect, times=times)
    run.wait_until(lambda: rule.hits == times, "the untrue reply")
    listed_again(run, server)
    server.put("clicks", payloads([3]))
    run.read(3)
    run.checkpoint()
    assert run.sink.values == [1, 2, 3]
    assert len(server.calls("GetShardIterator", shard=SHARD)) == 1


def test_a_first_listing_that_omits_a_shard_skips_nothing(jobs, server):
    server.put("clicks", payloads([1]))
    server.split("clicks", SHARD)
    server.put("clicks", payloads([2]))
    server.inject("ListShards", without(SHARD))
    assert jobs.read(KinesisSource("clicks", stop_at="latest")) == [1, 2]


@pytest.mark.parametrize("after", [0, 1], ids=["first event", "later event"])
def test_an_unlisted_error_inside_a_subscription_is_retried(jobs, server, caplog, after):
    server.settings.page_records = 1
    server.put("clicks", payloads([1, 2]))
    server.inject(EVENT, "BrandNewException", after=after)
    source = KinesisSource("clicks", stop_at="latest", consumer=JobManaged("reader"))
    assert jobs.read(source) == [1, 2]
    assert "BrandNewException" in caplog.text


@pytest.mark.parametrize("point", ["DescribeStreamSummary", "GetRecords"])
def test_one_expired_signature_is_retried(jobs, server, caplog, point):
    server.put("clicks", payloads([1]))
    server.inject(point, signature_expired)
    assert jobs.read(KinesisSource("clicks", stop_at="latest")) == [1]
    assert "Signature expired" in caplog.text


@pytest.mark.parametrize(
    ("point", "code", "after"),
    [
        ("GetRecords", "AccessDeniedException", 1),
        ("GetRecords", "UnrecognizedClientException", 0),
        (EVENT, "KMSAccessDeniedException", 1),
    ],
)
def test_a_source_that_was_working_retries_a_refusal(jobs, server, caplog, point, code, after):
    server.settings.page_records = 1
    server.put("clicks", payloads([1, 2]))
    server.inject(point, code, after=after)
    consumer = JobManaged("reader") if point == EVENT else None
    assert jobs.read(KinesisSource("clicks", stop_at="latest", consumer=consumer)) == [1, 2]
    assert code in caplog.text


def test_a_refusal_is_believed_once_it_has_lasted_for_a_minute(server, monkeypatch):
    source = KinesisSource("clicks")
    [split] = source.splits(first_listing())
    reader = source.open(split, split.start)
    now_s = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    for _ in range(2):
        reader.read()
        server.inject("GetRecords", "AccessDeniedException", times=3)
        for kind, then_s in [(TransientError, 59), (TransientError, 2), (ConnectorError, 0)]:
            with pytest.raises(kind, match="allow GetRecords in the IAM policy"):
                reader.read()
            now_s += then_s


@pytest.mark.parametrize(
    ("point", "code"),
    [("PutRecords", "ResourceNotFoundException"), (ENTRY, "KMSAccessDeniedException")],
)
def test_a_sink_that_was_working_retries_a_refusal_after_a_pause(jobs, server, point, code):
    server.inject(point, code, after=1)
    jobs.write([1, 2], KinesisSink("clicks", key=lambda _: "k"))
    assert [record.data for record in server.records("clicks")] == [b"1", b"2"]
    _, refused, retried = server.calls("PutRecords")
    assert retried.at_s - refused.at_s >= 2


def test_a_refusal_that_lasts_ends_a_sink_after_one_restart_and_drops_nothing(jobs, server):
    server.inject("PutRecords", "AccessDeniedException", after=1, times=None)
    out, policy = KinesisSink("clicks", key=lambda _: "k"), FailurePolicy(attempts=1)
    with pytest.raises(JobFailed, match=r"(?s)IAM policy.*none is dropped"):
        jobs.write([1, 2], out, on_failure=policy, max_restarts=10)
    assert len(server.calls("DescribeStreamSummary")) == 2


def test_a_session_function_that_has_worked_may_fail_for_a_moment(jobs, server):
    keys = iter(["old", None, "new"])

    def session():
        if key := next(keys):
            return boto3.Session(key, "secret")
        raise RuntimeError("the vault is sealed")

    server.put("clicks", payloads([1]))
    run = jobs.start(KinesisSource("clicks", session=session))
    run.read(1)
    server.inject("*", "ExpiredTokenException", times=None, where=lambda c: c.access_key == "old")
    run.wait_until(lambda: server.calls()[-1].access_key == "new")
    server.put("clicks", payloads([2]))
    assert run.read(2) == [1, 2]


def test_a_consumer_that_was_active_is_not_missing_by_one_reply(jobs, server):
    server.create_consumer("clicks", "mine")
    server.put("clicks", payloads([1]))
    run = jobs.start(KinesisSource("clicks", consumer=SelfManaged("mine")))
    run.read(1)
    rule = server.inject("DescribeStreamConsumer", "ResourceNotFoundException")
    server.inject(EVENT, Fault.END)
    run.wait_until(lambda: rule.hits)
    server.put("clicks", payloads([2]))
    assert run.read(2) == [1, 2]


def test_no_record_of_a_new_stream_is_read_under_the_old_ones_position(jobs, server):
    def remake(call):
        server.request("DeleteStream", StreamName="clicks")
        time.sleep(1.1)  # Kinesis takes longer than this to delete a stream.
        server.create_stream("clicks")
        server.put("clicks", payloads(["new"]))

    server.put("clicks", payloads(["lost"]))
    server.inject("GetShardIterator", remake)
    run = jobs.start(KinesisSource("clicks", stop_at="latest"))
    assert "deleted and made again" in run.failure()
    assert run.sink.values == []


def test_another_shards_success_does_not_excuse_a_refusal_that_lasts(server, consumer, monkeypatch):
    def is_caught_up(reader):
        with contextlib.suppress(TransientError):
            return reader.read().caught_up

    def refusal():
        try:
            refused.read()
        except (TransientError, ConnectorError) as error:
            return "KMS" in str(error) and error

    server.create_stream("two", shards=2)
    source = KinesisSource("two", consumer=consumer)
    refused, sound = (source.open(split, split.start) for split in source.splits(first_listing()))
    with contextlib.closing(source), contextlib.closing(refused), contextlib.closing(sound):
        wait_until(lambda: is_caught_up(refused), "a page")
        server.inject(
            page_point(consumer),
            "KMSAccessDeniedException",
            times=None,
            where=lambda call: call.shard == SHARD,
        )
        assert isinstance(wait_until(refusal, "a refusal"), TransientError)
        wait_until(lambda: is_caught_up(sound), "a page of the other shard")
        monotonic = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 61)
        assert isinstance(wait_until(refusal, "a refusal"), ConnectorError)
