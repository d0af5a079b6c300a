"""What a writer does when it cannot be sure of a commit, or of owning the job."""

import dataclasses
import time

import pytest

from streamlet import JobFailed
from streamlet_kafka import KafkaSink
from streamlet_kafka._sandbox import Request
from streamlet_kafka._sink.transactions import CALL_TIMEOUT_S
from tests.kafka.sink_counting import Interrupted, assert_exactly_once, committed, counting_job
from tests.kafka.sink_support import copy_job


def test_a_commit_that_times_out_is_asked_again_with_no_restart(counting, relay, broker):
    def stay_silent():
        time.sleep(3 * CALL_TIMEOUT_S)  # Within one slice, librdkafka asks again by itself.

    relay.trap(Request.PRODUCE, Request.END_TXN, answered=True, action=stay_silent)
    job = counting_job(relay.bootstrap_servers, counting.topic, 500)

    job.run(checkpoints=counting.checkpoints, max_restarts=0)

    assert relay.sprung.is_set()
    assert_exactly_once(committed(broker, counting.topic), 500)


def test_a_restore_that_has_lost_the_directory_writes_nothing(counting, broker):
    def deny():
        raise JobFailed("taken over")

    class Stale(KafkaSink):
        def recover(self, recovery):
            super().recover(dataclasses.replace(recovery, confirm_ownership=deny))

    counting.crash("before commit")
    sink = Stale(
        counting.topic, guarantee="exactly-once", bootstrap_servers=broker.bootstrap_servers
    )
    job = copy_job([], sink, name=counting.topic, splits=4)

    with pytest.raises(JobFailed, match="taken over"):
        job.run(checkpoints=counting.checkpoints, drop_state=["tally"])

    assert committed(broker, counting.topic) == []


def test_a_writer_that_is_fenced_at_its_commit_leaves_the_output_to_a_restore(broker, tmp_path):
    topic = broker.create_topic()
    sink = KafkaSink(topic, guarantee="exactly-once", bootstrap_servers=broker.bootstrap_servers)

    class Rivalled(Interrupted):
        def open(self, context):
            self.context = context
            return super().open(context)

        def reach(self, step):
            if step == "before commit":
                sink.open(self.context).close()

    with pytest.raises(JobFailed, match="could not"):
        copy_job([1, 2, 3], Rivalled(sink, None, None)).run(checkpoints=tmp_path, max_restarts=0)
    assert committed(broker, topic) == []

    copy_job([1, 2, 3], sink).run(checkpoints=tmp_path)
    assert sorted(committed(broker, topic)) == [1, 2, 3]
