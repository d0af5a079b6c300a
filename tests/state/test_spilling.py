"""State that outgrows `--state-memory`."""

import json
import random
import re
import resource
import signal
import urllib.request
from pathlib import Path

import psutil
import pytest

from streamlet import InvalidJob, Job, JobFailed, Session, Sliding
from tests.state.support import DIRECTORY, Kept, count, layers, submit
from tests.support.connectors import Log, Output
from tests.support.directories import positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def every_kind_of_step(folder, memory):
    def wait(record, ctx):
        ctx.state.append(record[1])
        ctx.timer(record[1] + 40)

    def report(ctx):
        yield ctx.key, ctx.timestamp.timestamp(), min(ctx.state)

    chance = random.Random(1)
    records = [[chance.randrange(300), at // 10] for at in range(3000)]
    job, sink = Job("j"), Kept()
    keyed = job.source(Log(folder).append(records), id="in", event_time=lambda r: r[1]).key_by(
        lambda r: r[0]
    )
    windows = [
        keyed.window(window).fold(lambda n, _: n + 1, state=int, merge=int.__add__, id=id)
        for id, window in [("slid", Sliding(60, every=20)), ("sessions", Session(25))]
    ]
    seen = keyed.process(lambda r, ctx: [(r, *count(r, ctx))], state=int, ttl=30, id="seen")
    keyed.process(wait, state=list[int], on_timer=report, id="timers").union(seen, *windows).sink(
        sink, id="out"
    )
    job.run(
        checkpoints=f"{folder}-checkpoints",
        state_memory=memory,
        state_dir=f"{folder}-state",
        checkpoint_interval=0.05,
    )
    return sorted(map(repr, sink.delivered))


@pytest.mark.parametrize("memory", [0, "40KiB"])
def test_results_do_not_depend_on_the_budget_and_a_job_that_fits_leaves_the_disk_alone(memory):
    assert every_kind_of_step("small", memory) == every_kind_of_step("large", "1GiB")
    assert list(Path("small-state").iterdir()) == [] and not Path("large-state").exists()


JOB = """
    from streamlet import Job
    from tests.support.connectors import Log, Output

    def grow(number, ctx):
        ctx.state += str(number).ljust(1000)
        yield len(ctx.state) // 1000

    job = Job("j")
    log = Log("in", finite=False, chunk_size=1000)
    keyed = job.source(log, id="in", event_time=float).key_by(lambda n: n % 5000)
    keyed.process(grow, state=str, ttl=10**6, id="n").sink(Output("out"), id="out")
"""
FLAGS = "--state-memory", "500KiB", "--state-dir", "scratch", "--checkpoint-interval", "0.2s"


def state_of(streamlet):
    steps = json.loads(streamlet.start("status", DIRECTORY, "--json").wait().stdout or "{}").get(
        "steps", []
    )
    return next((step["state"] for step in steps if step["state"]), {"keys": None})


def test_it_is_shown_survives_a_kill_and_a_rescale_and_expires(streamlet):
    log = Log("in").append(range(10_000))
    run = streamlet.start("submit", streamlet.write(JOB), *FLAGS, "--parallelism", 2, "--http", 0)
    run.wait_until(
        lambda: positions(DIRECTORY) == {"a": 10_000} and state_of(streamlet)["keys"] == 5000
    )
    state = state_of(streamlet)
    assert (
        state["memory_bytes"] <= 1000 * 1024 < 9_000_000 < state["disk_bytes"]
        and state["cache_misses"] > 4000
    )
    assert re.search(
        r"wrote .* in a pause of .*\n.*cache misses\nn +5,000 ",
        streamlet.run("status", DIRECTORY).stdout,
    )
    metrics = (
        urllib.request.urlopen(re.search(r"http://[0-9.:]+", run.stderr)[0] + "/metrics")
        .read()
        .decode()
    )
    assert (
        'streamlet_state_keys{step="n"} 5000.0' in metrics
        and "\nstreamlet_checkpoint_pause_seconds " in metrics
    )
    run.kill()
    assert list(Path("scratch").iterdir()) == []

    log.append(range(10_000, 15_000))
    run = streamlet.start("submit", "job.py", *FLAGS, "--parallelism", 3)
    run.wait_until(lambda: positions(DIRECTORY) == {"a": 15_000})
    assert sorted(Output("out").read()) == sorted([1, 2, 3] * 5000)

    log.append([10**7])
    run.wait_until(
        lambda: state_of(streamlet)["keys"] == 1 and state_of(streamlet)["disk_bytes"] < 100_000
    )
    run.wait_until(lambda: sum(file[0][2] for files in layers() for file in files) < 5000)
    run.signal(signal.SIGTERM).wait(0)


def test_an_unusable_directory_is_named_and_nothing_is_lost():
    Path("taken").touch()
    options = {"state_memory": "1KiB", "state_dir": "taken/state"}
    with pytest.raises(
        JobFailed, match=r"(?s)cannot be kept in taken/state.*--state-dir.*nothing is lost"
    ):
        submit(range(500), count, state=int, running=options)
    assert submit(range(500), count, state=int) == [1] * 500 + [2] * 500


def test_a_full_disk_is_named_and_nothing_is_lost(streamlet):
    log = Log("in").append([0])
    run = streamlet.start("submit", streamlet.write(JOB), *FLAGS[:4], "--checkpoint-interval", "1h")
    run.wait_until(Output("out").read)
    psutil.Process(run.process.pid).rlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    log.append(range(1, 5000))
    assert re.search(r"(?s)cannot be kept in scratch.*--state-dir", run.wait(1).stderr)
    assert positions(DIRECTORY) == {"a": 0}


def test_a_url_is_not_taken_for_a_directory():
    with pytest.raises(InvalidJob, match="must be a folder on a local disk"):
        submit([], count, state=int, running={"state_dir": "s3://bucket/state"})


@pytest.mark.parametrize("size", ["lots", "-1", "1 GiBs", "", True, "9" * 30])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(InvalidJob, match="state_memory must be a size"):
        submit([], count, state=int, running={"state_memory": size})
