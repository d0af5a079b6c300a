"""Worker processes: the same results, and no process left behind."""

import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import psutil
import pytest

from streamlet import Job, testing
from tests.support.connectors import Log, Output, unused_sink, unused_source
from tests.support.directories import positions
from tests.support.processes import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DIRECTORY = ".streamlet/j"

HEADER = """
import os, sys, threading
import msgspec
from streamlet import *
from tests.support.connectors import Log, Output, OutputWriter

class Event(msgspec.Struct):
    n: int

def count(event, ctx):
    assert type(event) is Event
    ctx.state += 1
    yield [ctx.key, ctx.state]

job = Job("j")
events = job.source(Log("in", finite="endless" not in sys.argv), id="in").map(Event)
"""
COUNTING = (
    HEADER
    + 'events.key_by(lambda e: e.n % 7).process(count, state=int, id="n")'
    + '.sink(Output("out"), id="out")'
)


def fill(records):
    for split in range(3):
        Log("in").append(records[split::3], str(split))


def counts(records):
    return {(n % 7, n // 7 + 1) for n in range(records)}


def written():
    return {tuple(pair) for pair in Output("out").read()}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def running_job(streamlet, *flags):
    fill(range(70))
    run = streamlet.start(
        "submit", streamlet.write(COUNTING), "--parallelism", 2, *flags, "--", "endless"
    )
    run.wait_until(lambda: written() == counts(70))
    return run, psutil.Process(run.process.pid).children()


@pytest.mark.parametrize("parallelism", [1, 4])
def test_results_are_the_same_at_any_parallelism(streamlet, parallelism):
    fill(range(5000))
    streamlet.run("submit", streamlet.write(COUNTING), "--parallelism", parallelism)
    assert len(Output("out").read()) == 5000 and written() == counts(5000)


def test_a_script_can_run_its_job_on_several_workers(streamlet):
    fill(range(70))
    script = streamlet.write(COUNTING + '\nif __name__ == "__main__":\n    job.run(parallelism=2)')
    subprocess.run(
        [sys.executable, script], env={**os.environ, "PYTHONPATH": str(ROOT)}, check=True
    )
    assert written() == counts(70)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_worker_that_dies_or_hangs_is_replaced(streamlet, fault):
    run, workers = running_job(
        streamlet, "--checkpoint-interval", "0.1s", "--checkpoint-timeout", "3s"
    )
    workers[1].send_signal(fault)
    fill(range(70, 140))
    run.wait_for_log("restart 1 of 10")
    run.wait_until(lambda: written() == counts(140))
    assert all(map(is_gone, workers))
    run.signal(signal.SIGTERM).wait(0)


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_job(streamlet, end):
    run, workers = running_job(streamlet)
    assert len(workers) == 2
    run.signal(end).wait()
    wait_until(lambda: all(map(is_gone, workers)))


def test_an_error_in_a_worker_shows_the_users_line(streamlet):
    fill(range(9))
    streamlet.write(HEADER + "events.map(lambda e: 1 / (e.n - 4)).discard()")
    log = streamlet.run("submit", "job.py", "--parallelism", 2, code=1).stderr
    assert "ZeroDivisionError" in log and "job.py:17: events.map" in log and "Traceback" not in log


def test_a_value_that_cannot_cross_processes_is_named_before_any_checkpoint(streamlet):
    fill(range(70))
    streamlet.write(
        COUNTING.replace(
            "events.key_by", "events.map(lambda e: Event(threading.Lock())).key_by"
        ).replace("e.n % 7", "id(e)")
    )
    log = streamlet.run("submit", "job.py", "--parallelism", 2, code=1).stderr
    assert 'on its way to "n" cannot cross processes' in log and "plain data" in log
    assert set(positions(DIRECTORY).values()) == {0}


def test_a_keyed_branch_rejoins_an_unkeyed_one_under_full_backpressure(streamlet):
    fill(range(9000))
    streamlet.write(
        HEADER
        + """
class Slow(Output):
    def open(self, context):
        class Writer(OutputWriter):
            free_at = 0

            def write(self, records, receipt):
                super().write(records, receipt)
                self.free_at = context.now() + 0.002

            def full(self):
                context.call(lambda: None)
                return context.now() < self.free_at

        return Writer(self.path)

keyed = events.key_by(lambda e: e.n % 7).process(count, state=int, id="n")
keyed.union(events.map(lambda e: [-1, e.n])).sink(Slow("out"), id="out")
"""
    )
    flags = ["--checkpoint-interval", "0", "--checkpoint-timeout", "60s", "--max-restarts", 0]
    streamlet.run("submit", "job.py", "--parallelism", 3, *flags)
    assert len(Output("out").read()) == 18000
    assert written() == counts(9000) | {(-1, n) for n in range(9000)}


class Plain(msgspec.Struct):
    at: datetime
    extra: object


class ByKeyword(msgspec.Struct, kw_only=True):
    at: datetime
    extra: object


@pytest.mark.parametrize("kinds", [[Plain], [ByKeyword], [Plain, ByKeyword]])
@pytest.mark.parametrize("zone", [UTC, timezone(timedelta(hours=2)), None])
def test_a_value_crosses_to_another_worker_unchanged(kinds, zone):
    at = datetime(2020, 1, 2, 3, 4, 5, 6, tzinfo=zone)
    values = [kind(at=at, extra=(n, {b"x"})) for n in range(50) for kind in kinds]
    job = Job("j")
    keyed = (
        job.source(unused_source(), id="in").flat_map(lambda _: values).key_by(lambda v: v.extra[0])
    )
    keyed.process(lambda value, _: [value], state=int, id="p").sink(unused_sink(), id="out")
    arrived = testing.run(job, {"in": [0]}, parallelism=3)["out"]
    assert sorted(map(repr, arrived)) == sorted(map(repr, values))


def test_a_restarted_worker_runs_the_job_as_it_was_submitted(streamlet):
    run, workers = running_job(streamlet)
    streamlet.write(COUNTING.replace("+= 1", "+= 100"))
    workers[0].kill()
    fill(range(70, 140))
    run.wait_for_log("restart 1 of 10")
    run.wait_until(lambda: written() == counts(140))


def test_a_worker_that_is_lost_while_it_starts_is_replaced(streamlet):
    fill(range(70))
    dies_once = """
if os.path.exists(".streamlet") and not os.path.exists("died"):
    os.makedirs("died", exist_ok=True)
    os._exit(3)
"""
    job = streamlet.write(COUNTING + dies_once)
    assert "exited with code 3" in streamlet.run("submit", job, "--parallelism", 2).stderr
    assert written() == counts(70)
