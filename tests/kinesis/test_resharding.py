import pytest

from streamlet_kinesis import KinesisSource
from streamlet_kinesis._sandbox import Fault
from tests.kinesis.streams import by_key, keyed, payloads

SHARD = "shardId-000000000000"
DAY_S = 86400


def put(server, values, stream="clicks"):
    for value in values:
        server.put(stream, payloads([value]), key=value[0])


def test_a_closed_shard_with_no_records_ends_and_its_children_are_read(jobs, server, consumer):
    server.split("clicks", SHARD)
    server.put("clicks", payloads([1, 2]))
    source = KinesisSource("clicks", stop_at="latest", consumer=consumer)
    assert sorted(jobs.read(source)) == [1, 2]


@pytest.mark.parametrize("closed", [True, False])
def test_empty_pages_before_the_last_records_end_nothing(jobs, server, closed):
    server.put("clicks", payloads([1]))
    if closed:
        server.split("clicks", SHARD)
    server.put("clicks", payloads([2]))
    server.inject("GetRecords", Fault.EMPTY_PAGE, times=2)
    assert jobs.read(KinesisSource("clicks", stop_at="latest")) == [1, 2]


def test_a_crash_during_a_split_leaves_no_gap(jobs, server, consumer):
    put(server, keyed(range(200)))

    def split(call):
        server.split("clicks", SHARD)
        put(server, keyed(range(200, 220)))

    server.inject("SubscribeToShard" if consumer else "GetRecords", split)
    before = jobs.read_until_crash(KinesisSource("clicks", consumer=consumer), 2)
    after = jobs.read(KinesisSource("clicks", stop_at="latest", consumer=consumer))
    assert by_key(before + after) == by_key(keyed(range(220)))


def test_a_merged_shard_waits_for_its_slow_parent_and_starts_at_its_beginning(jobs, server):
    server.create_stream("pair", shards=2)
    fast, slow = server.open_shards("pair")
    stall = server.inject("GetRecords", Fault.STALL, where=lambda call: call.shard == slow)
    run = jobs.start(KinesisSource("pair", start_at="latest"))
    run.wait_until(lambda: stall.hits)
    server.put("pair", payloads(["fast"]), shard=fast)
    server.put("pair", payloads(["slow"]), shard=slow)
    child = server.merge("pair", fast, slow)
    server.put("pair", payloads(["child"]))

    run.read(1)
    run.wait_until(lambda: len(server.calls("ListShards")) > 3, "the child to be found")
    run.checkpoint()
    assert not server.calls(shard=child)
    stall.clear()
    assert run.read(3) == ["fast", "slow", "child"]


def test_shards_are_listed_page_by_page(jobs, server):
    server.settings.list_page_shards = 2
    server.create_stream("wide", shards=7)
    server.put("wide", payloads(range(7)))
    server.inject("ListShards", "ExpiredNextTokenException", after=2)
    assert sorted(jobs.read(KinesisSource("wide", stop_at="latest"))) == list(range(7))


def test_many_generations_are_replayed_without_waiting_for_the_interval(jobs, server, consumer):
    for generation in range(0, 12, 2):
        put(server, keyed(range(generation * 10, generation * 10 + 10)))
        children = server.split("clicks", *server.open_shards("clicks"))
        put(server, keyed(range(generation * 10 + 10, generation * 10 + 20)))
        server.merge("clicks", *children)
    source = KinesisSource("clicks", stop_at="latest", consumer=consumer)
    assert by_key(jobs.read(source, checkpoint_interval=3600)) == by_key(keyed(range(120)))


def test_a_finished_shard_is_not_read_again_and_is_forgotten_once_it_ages_out(jobs, server):
    class Watched(KinesisSource):
        def checkpointed(self, positions):
            self.stored = set(positions)

    source = Watched("clicks", stop_at="latest")
    server.put("clicks", payloads([1]))
    children = server.split("clicks", SHARD)
    assert jobs.read(source) == [1]
    calls = len(server.calls(shard=SHARD))

    for stored in ({SHARD, *children}, {*children}):
        server.clock.advance(0.6 * DAY_S)
        assert jobs.read(source) == []
        assert source.stored == stored
    assert len(server.calls(shard=SHARD)) == calls
