"""KafkaSource on three brokers: a change of leader, a frozen broker and an unclean election."""

import signal
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.servers.kafka_cluster import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.support.scale import scaled

GUARANTEES = ["at-least-once", "exactly-once"]
COPY = """
    from streamlet import Job
    from streamlet_kafka import KafkaSink, KafkaSource

    job = Job("{topic}")
    numbers = job.source(KafkaSource("{topic}"), id="in")
    numbers.sink(KafkaSink("{output}", guarantee="{guarantee}"), id="out")
"""
COUNT_EACH_SECOND = """
    from streamlet import Job, Tumbling
    from streamlet_kafka import KafkaSink, KafkaSource

    # As when each of the consumer's own refreshes happens to ask the frozen broker.
    config = {{"topic.metadata.refresh.interval.ms": 600_000}}
    source = KafkaSource(["{topic}", "{hung}"], config=config)
    job = Job("{topic}")
    seconds = job.source(source, id="in", event_time=lambda second: second, idle_after=1)
    windows = seconds.key_by(lambda _: "all").window(Tumbling(1))
    counts = windows.fold(lambda count, _: count + 1, state=int, id="count")
    sink = KafkaSink("{output}", guarantee="{guarantee}")
    counts.map(lambda result: result.value).sink(sink, id="out")
"""


class Pipeline:
    """A job between two topics. Broker 1 has all that its sink needs, and gets no lasting fault."""

    def __init__(self, cluster, streamlet, program, guarantee, replicas, **names):
        self.cluster, self._streamlet, self._guarantee = cluster, streamlet, guarantee
        self.topic = cluster.create_topic(replicas=replicas)
        self._output = cluster.create_topic(replicas=[[1, 2, 3]])
        for internal in (OFFSETS_TOPIC, TRANSACTIONS_TOPIC):
            cluster.move_leader(internal, to=1)
        names |= {"topic": self.topic, "output": self._output, "guarantee": guarantee}
        streamlet.write(program.format(**names))

    def submit(self, *flags):
        env = {"KAFKA_BOOTSTRAP_SERVERS": self.cluster.bootstrap_servers}
        options = ("--checkpoints", "checkpoints", "--checkpoint-interval", "200ms", *flags)
        self.run = self._streamlet.start("submit", "job.py", *options, env=env)
        return self.run

    def stop(self):
        self.run.signal(signal.SIGTERM).wait(0)

    def producer(self, **config):
        return Producer(self.cluster.client_config() | {"enable.idempotence": True} | config)

    def write(self, values, partition=0, *, topic=None, producer=None):
        producer = self.producer() if producer is None else producer
        for value in values:
            producer.produce(topic or self.topic, str(value), partition=partition)
        assert producer.flush(60) == 0

    def results(self):
        return [int(message.value()) for message in self.cluster.read(self._output)]

    def reported_offset(self, partition=0):
        """The partition's offset in a checkpoint that is complete."""
        config = self.cluster.client_config() | {"group.id": f"streamlet-{self.topic}-in"}
        with closing(Consumer(config)) as group:
            return group.committed([TopicPartition(self.topic, partition)], 60)[0].offset

    def wait_for(self, values):
        self.run.wait_until(lambda: set(values) <= set(self.results()), "the results")

    def assert_copied(self, values):
        results = self.results()
        assert sorted(results if self._guarantee == "exactly-once" else set(results)) == values


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_change_of_leader_is_no_gap_to_a_running_job_or_a_stopped_one(
    cluster, streamlet, guarantee
):
    job = Pipeline(cluster, streamlet, COPY, guarantee, [[1, 2, 3]])
    upstream = job.producer(**{"transactional.id": f"upstream-{job.topic}"})
    upstream.init_transactions(60)
    total = 100 * scaled(2, soak=20)
    job.submit()

    for start in range(0, total, 100):
        # The marker is written under a later leader than the records, and the position is past it.
        upstream.begin_transaction()
        job.write(range(start, start + 100), producer=upstream)
        cluster.move_leader(job.topic)
        upstream.commit_transaction(60)
        job.wait_for(range(start + 100))
    job.stop()
    assert "truncation" not in job.run.stderr
    cluster.move_leader(job.topic)
    job.write([total])
    job.submit()
    job.wait_for([total])
    job.stop()

    job.assert_copied(list(range(total + 1)))


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_partition_whose_leader_is_frozen_is_not_idle(cluster, streamlet, guarantee):
    hung = cluster.create_topic(replicas=[[3]], config={"min.insync.replicas": "1"})
    moved, sound = range(2)
    replicas = [[3, 2, 1], [1, 2, 3]]
    job = Pipeline(cluster, streamlet, COUNT_EACH_SECOND, guarantee, replicas, hung=hung)
    for partition in (moved, sound):
        job.write([0, 1], partition)
    job.write([0, 1], topic=hung)
    job.submit("--parallelism", 2)
    job.wait_for([3])

    cluster.freeze(3)
    cluster.wait_for_leader(job.topic, moved)
    job.run.wait_for_log(f"partition {hung}-0")
    job.write(range(2, 10), moved)
    job.write(range(2, 10), sound)
    job.run.wait_until(lambda: job.reported_offset(sound) == 10, "the sound partition")
    # Well within the socket timeout, after which librdkafka would find the new leader by itself.
    job.run.wait_until(lambda: job.reported_offset(moved) == 10, "the new leader", timeout_s=15)
    job.stop()

    assert job.results() == [3], "windows closed while a partition could not be read"


@pytest.mark.parametrize(
    ("guarantee", "meanwhile"),
    scaled(
        [("at-least-once", "frozen"), ("exactly-once", "stopped")],
        soak=[(each, state) for each in GUARANTEES for state in ("frozen", "stopped")],
    ),
)
def test_a_log_that_an_unclean_election_cut_is_a_gap(cluster, streamlet, guarantee, meanwhile):
    job = Pipeline(cluster, streamlet, COPY, guarantee, [[1, 2, 3]])
    job.write(range(100))
    job.submit()
    job.wait_for(range(100))

    with cluster.unclean_election(job.topic):
        job.write(range(100, 200))
        job.wait_for(range(200))
        if meanwhile == "stopped":
            job.stop()
        else:
            job.run.wait_until(lambda: job.reported_offset() == 200, "a checkpoint")
            job.run.signal(signal.SIGSTOP)
    job.write(range(200, 500))

    if meanwhile == "frozen":
        job.run.signal(signal.SIGCONT)
        assert "--allow-gap" in job.run.wait(1, timeout_s=60).stderr
    assert "was cut back to offset 100" in job.submit().wait(1, timeout_s=60).stderr
    job.submit("--allow-gap", "in")
    job.wait_for(range(500))
    job.stop()

    assert sorted(job.results()) == list(range(500))
