"""The sink on three brokers. Each fault meets two jobs at once, one for each guarantee."""

import signal
import time

import pytest

from tests.kafka.sink_support import kafka_clients, values
from tests.servers.kafka import read_topic
from tests.servers.kafka_cluster import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.support.directories import positions
from tests.support.scale import scaled
from tests.support.waiting import wait_until


class Writing:
    """A job that writes 0, 1, 2 and so on, with its guarantee as the key."""

    def __init__(self, cluster, streamlet, topic, guarantee, interval="500ms", config=None):
        self._cluster, self._topic, self.guarantee = cluster, topic, guarantee
        self._checkpoints = streamlet.folder / guarantee
        streamlet.write(
            f"""
            from streamlet_kafka import KafkaSink
            from tests.kafka.sink_support import ENDLESS, copy_job

            sink = KafkaSink(
                {topic!r},
                key=lambda _: {guarantee!r},
                guarantee={guarantee!r},
                config={config!r},
                bootstrap_servers={cluster.bootstrap_servers!r},
            )
            job = copy_job(range(ENDLESS), sink, chunk=5, pause_s=0.05)
            """,
            f"{guarantee}.py",
        )
        flags = ["--checkpoints", self._checkpoints, "--checkpoint-interval", interval]
        self.run = streamlet.start("submit", f"{guarantee}.py", *flags, "--on-bad-record", "drop")

    def checkpointed(self):
        """How many records are behind the newest checkpoint."""
        return positions(self._checkpoints).get("0", 0)

    def wait_for_progress(self, timeout_s=60):
        """A checkpoint begins only once the one before is committed, so three prove a commit."""
        seen = set()
        self.run.wait_until(
            lambda: seen.add(self.checkpointed()) or len(seen) > 3, "checkpoints", timeout_s
        )

    def wait_for_one_client(self):
        pid = self.run.process.pid
        self.run.wait_until(lambda: len(kafka_clients(pid)) == 1, "the old clients to end")

    def written(self):
        """In order. At least once, a record's later copies are left out."""
        messages = read_topic(self._cluster.client_config()["bootstrap.servers"], self._topic)
        numbers = values(each for each in messages if each.key() == self.guarantee.encode())
        return numbers if self.guarantee == "exactly-once" else sorted(set(numbers))


@pytest.fixture
def topic(cluster):
    """One partition, whose leader is broker 1. So is every coordinator."""
    for internal in (TRANSACTIONS_TOPIC, OFFSETS_TOPIC):
        if cluster.leader(internal) != 1:
            cluster.move_leader(internal, to=1)
    return cluster.create_topic(replicas=[[1, 2, 3]])


@pytest.fixture
def jobs(cluster, streamlet, topic):
    both = [Writing(cluster, streamlet, topic, each) for each in ("at-least-once", "exactly-once")]
    wait_for_progress(both)
    return both


def wait_for_progress(jobs):
    for job in jobs:
        job.wait_for_progress()


def stop(cluster, topic, jobs):
    for job in jobs:
        job.run.signal(signal.SIGTERM).wait(code=0)
    wait_until(
        lambda: cluster.end_offsets(topic) == cluster.end_offsets(topic, "read_committed"),
        "every transaction to end",
    )


def assert_complete(jobs):
    for job in jobs:
        assert job.written() == list(range(job.checkpointed())), job.guarantee


def test_a_change_of_leader_loses_and_repeats_nothing(cluster, topic, jobs):
    for _ in range(scaled(1, soak=10)):
        for moved in (topic, TRANSACTIONS_TOPIC, OFFSETS_TOPIC):
            cluster.move_leader(moved)
        wait_for_progress(jobs)
    stop(cluster, topic, jobs)
    assert_complete(jobs)


def test_a_frozen_broker_is_named_and_left_within_a_minute(cluster, topic, jobs):
    cluster.freeze(1)
    deadline = time.monotonic() + 60
    for job in jobs:
        job.wait_for_progress(timeout_s=deadline - time.monotonic())
    for job in jobs:
        assert f"no answer from broker 1 at {cluster.address(1)}" in job.run.stderr
        assert "no broker is answering" not in job.run.stderr
        job.wait_for_one_client()
    stop(cluster, topic, jobs)
    assert_complete(jobs)


def test_a_marker_that_hangs_on_a_lost_broker_leaves_no_client(cluster, streamlet, topic):
    cluster.move_leader(OFFSETS_TOPIC, to=2)
    # librdkafka hangs only if it has dropped the broker by the time of the next marker.
    # The age, which follows the interval unless set, is also how long it remembers a coordinator.
    config = {"topic.metadata.refresh.interval.ms": 500, "metadata.max.age.ms": 900_000}
    job = Writing(cluster, streamlet, topic, "exactly-once", interval="10s", config=config)
    job.run.wait_until(lambda: cluster.end_offsets(topic)[0], "output")
    cluster.kill(2)
    job.run.wait_until(job.written, "a commit")
    job.wait_for_one_client()


def test_an_unclean_election_costs_only_the_records_that_the_brokers_cut(cluster, topic, jobs):
    safe = [len(job.written()) for job in jobs]
    with cluster.unclean_election(topic):
        wait_for_progress(jobs)
    wait_for_progress(jobs)
    resumed = [job.checkpointed() for job in jobs]
    wait_for_progress(jobs)
    stop(cluster, topic, jobs)
    for job, first, end in zip(jobs, safe, resumed, strict=True):
        written = job.written()
        lost = set(range(job.checkpointed())) - set(written)
        assert written == sorted(set(written)), job.guarantee
        assert lost, "the election cut nothing, so it proved nothing"
        assert lost <= set(range(first, end)), job.guarantee
