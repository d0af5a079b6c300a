"""Taking over from KCL, whose lease table is on moto's DynamoDB."""

import threading
import time
import uuid

import boto3
import pytest

from streamlet import InvalidJob
from streamlet_kinesis import KclLeases, KinesisSource
from streamlet_kinesis._sandbox import Fault
from tests.kafka.registry import registry
from tests.kinesis.streams import RemoteStream, aggregate, by_key, keyed, payloads
from tests.servers.s3 import moto

__all__ = ["moto", "registry"]

HOUR_S = 3600


def shard(number):
    return f"shardId-{number:012}"


class Table:
    def __init__(self, url):
        self.name = f"app-{uuid.uuid4().hex[:8]}"
        self.client = boto3.client("dynamodb", endpoint_url=url)
        self.client.create_table(
            TableName=self.name,
            KeySchema=[{"AttributeName": "leaseKey", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "leaseKey", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )

    def put(self, key, **attributes):
        item = {
            name: {"N": str(value)} if isinstance(value, int) else {"S": value}
            for name, value in {"leaseKey": key, **attributes}.items()
            if value is not None
        }
        self.client.put_item(TableName=self.name, Item=item)

    def lease(self, number, checkpoint, sub=0, *, prefix="", **more):
        """As KCL leaves one when it is stopped: it still names its owner."""
        usual = {"leaseOwner": "worker-1", "leaseCounter": 41, "ownerSwitchesSinceCheckpoint": 0}
        at = {"checkpoint": checkpoint, "checkpointSubSequenceNumber": sub}
        self.put(prefix + shard(number), **usual | at | more)

    def items(self):
        return self.client.scan(TableName=self.name)["Items"]

    def source(self, stream, failover_time=0.03, **options):
        start_at = KclLeases(self.name, failover_time=failover_time)
        return KinesisSource(stream.name, start_at=start_at, stop_at="latest", **options)


@pytest.fixture
def table(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", moto.endpoint)
    return Table(moto.endpoint)


@pytest.fixture
def stream(server):
    return RemoteStream(server.url, 1)


def put(stream, *values):
    """Into a stream of one shard. Returns each record's sequence number."""
    stream.put_raw(("key", v if isinstance(v, bytes) else payloads([v])[0]) for v in values)
    return [record["SequenceNumber"] for record in stream.records()][-len(values) :]


@pytest.mark.parametrize("sub", [0, None], ids=["usual", "before aggregation"])
def test_a_job_starts_after_the_checkpoint_and_never_reads_the_table_again(
    jobs, stream, table, consumer, sub
):
    sequences = put(stream, "a", "b", "c", "d")
    table.lease(0, sequences[1], sub, pendingCheckpoint=sequences[2])
    before = table.items()

    assert jobs.read(table.source(stream, consumer=consumer)) == ["c", "d"]
    assert table.items() == before

    table.client.delete_table(TableName=table.name)
    put(stream, "e")
    assert jobs.read(table.source(stream, consumer=consumer)) == ["e"]


@pytest.mark.parametrize(("sub", "rest"), [(0, [1, 2, 3]), (1, [2, 3]), (2, [3])])
def test_a_checkpoint_may_be_inside_an_aggregate(jobs, stream, table, sub, rest):
    packed = aggregate(("key", payload) for payload in payloads([0, 1, 2]))
    table.lease(0, put(stream, packed, 3)[0], sub)
    assert jobs.read(table.source(stream)) == rest


def test_empty_pages_and_throttling_move_no_checkpoint(jobs, server, stream, table, caplog):
    caplog.set_level("INFO", "streamlet")
    table.lease(0, put(stream, "a", "b")[0])
    server.inject("GetRecords", "ProvisionedThroughputExceededException")
    server.inject("GetRecords", Fault.EMPTY_PAGE, times=2)
    assert jobs.read(table.source(stream)) == ["b"]
    assert caplog.text.count("to see that KCL has stopped") == 1


@pytest.mark.parametrize("word", ["TRIM_HORIZON", "AT_TIMESTAMP"])
def test_a_lease_with_no_checkpoint_yet_skips_nothing(jobs, stream, table, word, caplog):
    put(stream, "a", "b")
    table.lease(0, word)
    assert jobs.read(table.source(stream)) == ["a", "b"]
    assert ("does not hold the time" in caplog.text) == (word == "AT_TIMESTAMP")


def test_latest_is_when_the_application_began(jobs, stream, table, moto, caplog):
    put(stream, "before the application")
    time.sleep(0.005)  # Arrival times are in milliseconds.
    table = Table(moto.endpoint)
    table.lease(0, "LATEST")
    time.sleep(0.005)
    put(stream, "since it stopped")
    assert jobs.read(table.source(stream)) == ["since it stopped"]
    assert f"has only LATEST for {shard(0)}" in caplog.text


@pytest.fixture
def resharded(stream):
    """0 is split into 1 and 2, which are merged into 3, which is split into 4 and 5."""
    for generation, reshard in enumerate([stream.split, stream.merge, stream.split, list]):
        stream.put(keyed(range(generation * 100, generation * 100 + 32), keys=16))
        reshard()
    return stream


END, START, INSIDE = "SHARD_END", "TRIM_HORIZON", "after its first record"


@pytest.mark.parametrize(
    ("leases", "whole"),
    [
        pytest.param({0: INSIDE}, [1, 2, 3, 4, 5], id="descendants have no lease yet"),
        pytest.param({0: END, 1: INSIDE}, [2, 3, 4, 5], id="one child has no lease yet"),
        pytest.param({1: END, 2: INSIDE, 3: START}, [3, 4, 5], id="one parent of a merge is done"),
        pytest.param({4: INSIDE, 5: START}, [5], id="all ancestors are cleaned up"),
        pytest.param({3: END}, [4, 5], id="stopped between a shard and its children"),
        pytest.param({0: INSIDE, 3: START}, [1, 2, 3, 4, 5], id="leases are missing between"),
    ],
)
def test_each_record_that_kcl_had_not_checkpointed_is_read_in_order(
    jobs, resharded, table, leases, whole
):
    records = resharded.records()
    expected = [record for record in records if record["ShardId"] in map(shard, whole)]
    for number, checkpoint in leases.items():
        if checkpoint == INSIDE:
            first, *rest = (record for record in records if record["ShardId"] == shard(number))
            checkpoint = first["SequenceNumber"]
            expected += rest
        table.lease(number, checkpoint)

    read = jobs.read(table.source(resharded))

    assert sorted(payloads(read)) == sorted(record["Data"] for record in expected)
    assert all(numbers == sorted(numbers) for numbers in by_key(read).values())


def test_only_this_streams_leases_count_in_a_table_of_several(jobs, stream, table):
    first, second, _ = put(stream, "a", "b", "c")
    account = stream.arn.split(":")[4]
    table.lease(0, END, prefix=f"{account}:other:1:")
    table.lease(0, END, prefix=f"999999999999:{stream.name}:1:")
    table.put("Leader", entityType="LEADER", ownerName="worker-1")
    table.put(f"{account}:{stream.name}:1", entityType="STREAM")
    for number in range(4):  # A scan's page holds 1 MB.
        table.put(f"a-worker-{number}", entityType="WORKER_METRIC_STATS", metrics="x" * 390_000)
    assert f"only of {account}:other, 999999999999:" in jobs.failure(table.source(stream))

    table.lease(0, first, prefix=f"{account}:{stream.name}:1:")
    assert jobs.read(table.source(stream)) == ["b", "c"]

    afresh = {"checkpoints": jobs.checkpoints.with_name("afresh")}
    table.lease(0, END, prefix=f"{account}:{stream.name}:2:")
    assert "creation epochs 1, 2" in jobs.failure(table.source(stream), **afresh)

    summary = stream.client.describe_stream_summary(StreamName=stream.name)
    created_s = int(summary["StreamDescriptionSummary"]["StreamCreationTimestamp"].timestamp())
    table.lease(0, second, prefix=f"{account}:{stream.name}:{created_s}:")
    assert jobs.read(table.source(stream), **afresh) == ["c"]


def test_a_table_is_refused_until_its_leases_stand_still(jobs, stream, table):
    (first, _), stopped = put(stream, "a", "b"), threading.Event()
    table.lease(0, first)

    def renew(counter=0):
        while not stopped.wait(0.05):
            table.lease(0, first, leaseCounter=(counter := counter + 1))

    worker = threading.Thread(target=renew)
    worker.start()
    try:
        assert "still being renewed" in jobs.failure(table.source(stream, failover_time=3))
    finally:
        stopped.set()
        worker.join()
    assert jobs.read(table.source(stream)) == ["b"]


def test_a_checkpoint_that_has_aged_out_is_a_gap(jobs, server, stream, table):
    table.lease(0, put(stream, "read", "lost")[0])
    server.clock.advance(30 * HOUR_S)
    put(stream, "kept")
    message = jobs.failure(table.source(stream))
    assert f"has {shard(0)} at a place that" in message
    assert "--allow-gap in" in message
    assert jobs.read(table.source(stream), allow_gap=["in"]) == ["kept"]


def test_a_checkpoint_in_an_old_stream_is_no_gap(jobs, server, stream, table):
    server.clock.advance(30 * HOUR_S)
    table.lease(0, put(stream, "a", "b")[0])
    server.clock.advance(20 * HOUR_S)
    assert jobs.read(table.source(stream)) == ["b"]


@pytest.mark.parametrize(("parent", "lost"), [(START, shard(0)), (END, shard(1))])
def test_a_shard_or_its_start_that_aged_out_unread_is_a_gap(
    jobs, server, stream, table, parent, lost
):
    stream.split()
    stream.put(keyed(range(8)))
    server.clock.advance(30 * HOUR_S)
    table.lease(0, parent)
    assert f"has {lost} and" in jobs.failure(table.source(stream))
    assert jobs.read(table.source(stream), allow_gap=["in"]) == []


def test_a_table_that_does_not_fit_the_stream_is_refused(jobs, server, stream, table):
    assert "holds no lease of" in jobs.failure(table.source(stream))
    for checkpoint, sub, cause in [
        (END, 0, "as ended, which is open"),
        (put(RemoteStream(server.url, 1), "other")[0], 0, "not its own"),
        ("EARLIEST", 0, "no checkpoint as KCL writes one"),
        (None, 0, "no checkpoint as KCL writes one"),
        ("1", -1, "no checkpoint as KCL writes one"),
    ]:
        table.lease(0, checkpoint, sub)
        assert cause in jobs.failure(table.source(stream))
    table.client.delete_table(TableName=table.name)
    assert "check its name, or give its ARN" in jobs.failure(table.source(stream))


def test_an_outage_of_dynamodb_is_waited_out_and_a_denial_names_its_fix(
    jobs, registry, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", registry.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    registry.faults = [
        "drop",
        (400, {"__type": "ProvisionedThroughputExceededException"}),
        (500, {"__type": "InternalServerError"}),
        (400, {"__type": "AccessDeniedException"}),
    ]
    assert "allow dynamodb:Scan" in jobs.failure(KinesisSource("clicks", start_at=KclLeases("app")))


def test_the_sandbox_reads_no_table(jobs, server, registry, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", registry.url)
    source = KinesisSource("clicks", start_at=KclLeases("app"), stop_at="latest")
    assert jobs.read(source, sandbox=True, checkpoint_timeout=5) == []
    assert registry.requests == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": ""}, "not a DynamoDB table"),
        ({"table": None}, "not a DynamoDB table"),
        ({"table": "arn:aws:kinesis:eu-west-1:123456789012:stream/app"}, "not a DynamoDB table"),
        ({"table": "app", "failover_time": -1}, "failover_time"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(InvalidJob, match=message):
        KclLeases(**arguments)
