import time

import boto3

from streamlet import Job, JsonLines
from streamlet_kinesis import KinesisSource
from tests.kinesis.jobs import Collector
from tests.support.directories import newest_checkpoint
from tests.support.waiting import wait_until


def read(tmp_path, build):
    job, sink = Job("j"), Collector()
    source = KinesisSource("clicks", format=JsonLines(), start_at="earliest", stop_at="latest")
    stamped = build(job, source).key_by(lambda _: 0)
    stamped.process(lambda _, ctx: [ctx.timestamp], state=int, id="p").sink(sink, id="out")
    job.run(checkpoints=tmp_path)
    [split] = newest_checkpoint(tmp_path)["steps"]["in"]["splits"].values()
    return sink.values, split["watermark"] / 10**6


def put(server, payload):
    client = boto3.client("kinesis", endpoint_url=server.url)
    client.put_record(StreamName="clicks", PartitionKey="k", Data=payload)


def test_a_record_moves_time_no_further_than_its_stamp_though_our_clock_is_past_it(
    server, tmp_path
):
    ahead = time.time() + 1
    put(server, b"1 %f" % ahead)
    arrived_by = time.time()
    wait_until(lambda: time.time() > ahead)
    times, watermark = read(
        tmp_path, lambda job, source: job.source(source, id="in").flat_map(list).event_time(float)
    )
    assert len(times) == 2 and ahead - 1.01 <= watermark <= arrived_by


def test_arrival_is_the_same_at_every_reading(server, tmp_path):
    began = time.time()
    put(server, b"1")
    put(server, b"2")
    arrived_by = time.time()
    first, second = (
        read(tmp_path / name, lambda job, source: job.source(source, id="in", event_time="arrival"))
        for name in "ab"
    )
    assert first == second and began - 0.01 <= first[0][0].timestamp() <= first[1] <= arrived_by
