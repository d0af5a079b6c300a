"""A keyed job from Kafka to Kafka, exactly once, with a job file that names no endpoint."""

import json
import signal

import pytest
from confluent_kafka import Producer

pytestmark = pytest.mark.timeout(600)  # The first test waits for Ray, Kafka and S3 to start.

USERS = 20
JOB = """
    from streamlet_kafka import KafkaSink, KafkaSource

    def count(number, ctx):
        ctx.state += 1
        yield number, ctx.state

    (job.source(KafkaSource({source!r}), id="numbers")
        .key_by(lambda number: number % {users})
        .process(count, state=int, id="count")
        .sink(KafkaSink({sink!r}, guarantee="exactly-once"), id="counts"))
"""


class Counting:
    def __init__(self, broker):
        self.broker = broker
        self.source, self.sink = broker.create_topic(partitions=4), broker.create_topic()
        self.sent = 0

    def send(self, count):
        producer = Producer({**self.broker.client_config(), "enable.idempotence": True})
        for number in range(self.sent, self.sent + count):
            producer.produce(self.source, str(number), partition=number % USERS % 4)
        assert producer.flush(60) == 0
        self.sent += count

    def output(self, isolation="read_committed"):
        return sorted(json.loads(each.value()) for each in self.broker.read(self.sink, isolation))

    def wait_until_written(self, run, *, twice=0):
        """Committed or not."""
        count = self.sent + twice

        def is_written():  # Offsets count markers too, but are far cheaper to ask for.
            may_be = sum(self.broker.end_offsets(self.sink)) >= count
            return may_be and len(self.output("read_uncommitted")) >= count

        run.wait_until(is_written, "the output", timeout_s=240)

    def assert_exact(self):
        assert self.output() == [[number, number // USERS + 1] for number in range(self.sent)]


@pytest.fixture
def counting(on_ray, broker):
    counting = Counting(broker)
    on_ray.write(JOB.format(source=counting.source, sink=counting.sink, users=USERS))
    on_ray.env["KAFKA_BOOTSTRAP_SERVERS"] = broker.bootstrap_servers
    return counting


def test_output_is_exact_after_a_node_is_lost(on_ray, counting, streamlet, lose_node):
    counting.send(2000)
    # Checkpoints come only when asked for, so the node is sure to die inside a transaction.
    run = on_ray.submit("--checkpoint-interval", "1h")
    counting.wait_until_written(run)
    streamlet.run("savepoint", on_ray.checkpoints, ".saved", env=on_ray.env)
    counting.send(2000)
    counting.wait_until_written(run)
    assert len(counting.output()) == 2000

    lose_node()
    run.wait_for_log("was lost")
    counting.send(2000)
    counting.wait_until_written(run, twice=2000)
    run.signal(signal.SIGTERM).wait(0)

    assert "workers on Ray's nodes: 2 at" in run.stderr
    counting.assert_exact()


def test_a_savepoint_moves_from_one_machine_to_ray_and_back(on_ray, counting, streamlet, moto):
    def take_a_turn(run, checkpoints, savepoint):
        counting.send(1000)
        counting.wait_until_written(run)
        run.signal(signal.SIGTERM).wait(0)
        streamlet.run("savepoint", checkpoints, savepoint, env=on_ray.env)

    def locally(*flags):
        return streamlet.start("submit", "job.py", *flags, env=on_ray.env)

    take_a_turn(locally("--checkpoints", "first"), "first", "outward")
    back = moto.new_url()
    spilling = "--state-memory", 0, "--state-dir", (scratch := streamlet.folder / ".scratch")
    run = on_ray.submit("--from", "outward", "--parallelism", 3, *spilling)
    take_a_turn(run, on_ray.checkpoints, back)
    assert list(scratch.iterdir()) == []
    take_a_turn(locally("--checkpoints", "last", "--from", back), "last", "spare")

    counting.assert_exact()
