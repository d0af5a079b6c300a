"""examples/iceberg_clicks.py, with its warehouse on SeaweedFS, which this folder starts once."""

import itertools
import json
import random
import threading
import time

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from streamlet_kinesis._sandbox import KinesisServer
from tests.support.directories import newest_checkpoint
from tests.support.processes import ROOT
from tests.support.scale import scaled


@pytest.fixture
def kinesis():
    with KinesisServer() as server:
        server.create_stream("clicks", shards=3)
        yield server


def test_a_job_that_is_killed_at_random_leaves_each_record_in_the_table_once(
    streamlet, seaweedfs, kinesis, tmp_path
):
    s3 = {"s3.endpoint": seaweedfs.endpoint, "s3.region": "us-east-1"}
    env = {f"PYICEBERG_CATALOG__LOCAL__{k.upper().replace('.', '__')}": v for k, v in s3.items()}
    env["AWS_ENDPOINT_URL"] = kinesis.url
    catalog = SqlCatalog("local", uri=f"sqlite:///{tmp_path}/catalog.db", **s3)
    warehouse, chance = seaweedfs.new_url(), random.Random(1)
    users, stop = [], threading.Event()

    def keep_putting():
        for number in itertools.count():
            click = {
                "user": f"u{number}",
                "page": "/",
                "at": f"2026-01-0{number % 3 + 1}T00:00:00Z",
            }
            kinesis.put("clicks", [json.dumps(click).encode()], key=click["user"])
            users.append(click["user"])
            if stop.wait(0.005):
                return

    def submit():
        flags = ["--parallelism", chance.randint(1, 2), "--checkpoint-interval", "50ms"]
        job = ROOT / "examples/iceberg_clicks.py"
        return streamlet.start("submit", job, *flags, "--", "--warehouse", warehouse, env=env)

    def checkpoint():
        return (newest_checkpoint(tmp_path / ".streamlet/iceberg-clicks") or {}).get("number", 0)

    def scan():
        return catalog.load_table("lake.clicks").scan()

    putting = threading.Thread(target=keep_putting)
    putting.start()
    try:
        for _ in range(scaled(2, soak=20)):
            # The restore's own checkpoint, and then up to three with records.
            wanted, run = checkpoint() + chance.randint(1, 4), submit()
            run.wait_until(lambda wanted=wanted: checkpoint() >= wanted)
            time.sleep(chance.uniform(0, 0.3))  # Into the commit, or the next files, or neither.
            run.kill()
    finally:
        stop.set()
        putting.join()
    run = submit()
    run.wait_for_log("resumes from checkpoint")
    restored = checkpoint()
    run.wait_until(lambda: checkpoint() > restored + 1 and scan().count() >= len(users))
    run.process.terminate()
    run.wait(0)
    assert sorted(scan().to_arrow()["user"].to_pylist()) == sorted(users)
