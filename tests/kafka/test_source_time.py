"""Which of Kafka's timestamps count as a record's arrival, and what waiting for one costs."""

import threading
import time

import pytest

from streamlet import Job, JobFailed
from tests.kafka.reading import mocked, real
from tests.support.directories import newest_checkpoint
from tests.support.waiting import wait_until

__all__ = ["mocked", "real"]
APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}


def watermark(source, directory, event_time):
    job = Job("j")
    job.source(source, id="in", event_time=event_time).discard()
    job.run(checkpoints=directory)
    [split] = newest_checkpoint(directory)["steps"]["in"]["splits"].values()
    return split["watermark"] / 10**6


def test_log_append_time_is_the_arrival(real, tmp_path):
    topic = real.create(config=APPEND_TIME)
    real.write(topic, [0])
    began = time.time()
    real.write(topic, [str(began + 1)], timestamp=1000)
    arrived_by = time.time()
    wait_until(lambda: time.time() > began + 1)
    arrival = watermark(real.source(topic), tmp_path / "a", "arrival")
    assert began - 0.01 <= arrival <= arrived_by
    assert watermark(real.source(topic), tmp_path / "b", float) == min(arrival, began + 1)


def test_the_producers_timestamp_is_no_arrival(real, tmp_path):
    topic, began = real.create(), time.time()
    real.write(topic, [5000], timestamp=1000)
    assert watermark(real.source(topic), tmp_path / "a", float) == 5000
    assert watermark(real.source(topic), tmp_path / "b", "arrival") >= began


def test_idle_partitions_take_no_thread_each(mocked, tmp_path):
    topic, before, threads = mocked.create(200), threading.active_count(), []

    def all_caught_up():
        status = next(tmp_path.glob("runs/*/status.json"), None)
        return status and '{"caught up":200}' in status.read_text()

    def end():
        wait_until(all_caught_up)
        threads.append(threading.active_count() - before)
        mocked.write(topic, ["not json"], partition=199)

    job = Job("j")
    job.source(mocked.source(topic, stop_at=None), id="in").discard()
    threading.Thread(target=end, daemon=True).start()
    with pytest.raises(JobFailed, match="failed on a record"):
        job.run(checkpoints=tmp_path)
    assert threads[0] < 100
