"""Timers and `ttl` on the clock."""

import signal
import time

import pytest

from streamlet import JobFailed, Tumbling
from streamlet.testing import Harness, run
from tests.support.connectors import Log
from tests.support.directories import positions
from tests.support.waiting import wait_until
from tests.windows.support import harness, job_of, plain


def remind(record, ctx):
    """A record's second item is how long to wait, or None to call the reminder off."""
    ctx.cancel_clock_timer(ctx.state)
    if record[1] is not None:
        ctx.state = ctx.now.timestamp() + record[1]
        ctx.clock_timer(ctx.state)


def ring(ctx):
    yield ctx.key, ctx.timestamp.timestamp() == ctx.state <= ctx.now.timestamp()
    ctx.clear()


def reminders(fn=remind, on_clock_timer=ring, **options):
    options = {"state": float, "id": "p", "on_clock_timer": on_clock_timer, **options}
    return job_of(lambda keyed: keyed.process(fn, **options), timed=False)


@pytest.mark.parametrize("spilling", [False, True])
def test_a_clock_timer_fires_once_at_its_time_with_no_input_and_no_event_time(spilling):
    with harness(reminders(), spilling=spilling) as h:
        h.send("in", ["a", 30], ["b", 10], ["c", 10], ["c", None], ["d", 5], ["d", 20])
        h.wait(9)
        assert h.take("out") == []
        h.wait(1)
        assert h.take("out") == [("b", True)]
        h.restart(parallelism=3)
        h.wait(100)
        assert h.take("out") == [("d", True), ("a", True)]


def test_clear_drops_clock_timers():
    with Harness(reminders(lambda r, ctx: remind(r, ctx) if r[1] else ctx.clear())) as h:
        h.send("in", ["a", 10], ["a", 0], ["b", 20])
        h.wait(20)
        assert h.take("out") == [("b", True)]


def test_the_end_of_a_job_fires_clock_timers_but_not_those_that_they_set():
    def again(ctx):
        ctx.clock_timer(ctx.timestamp.timestamp() + 1)
        yield ctx.key

    assert run(reminders(on_clock_timer=again), {"in": [["a", 3600]]})["out"] == ["a"]


def test_a_clock_timer_needs_its_function_now_and_after_a_deploy():
    with pytest.raises(JobFailed, match="pass on_clock_timer= to process"):
        run(reminders(on_clock_timer=None), {"in": [["a", 1]]}, on_bad_record="drop")
    with Harness(reminders()) as h:
        h.send("in", ["a", 10])
        with pytest.raises(JobFailed, match="timers set, and no on_clock_timer any more"):
            h.restart(reminders(on_clock_timer=None))


def test_a_clock_timers_output_is_on_time_for_the_window_that_is_open():
    def step(keyed):
        rings = keyed.process(remind, state=float, on_clock_timer=ring, id="p")
        return rings.key_by(len).window(Tumbling(10)).fold(lambda n, _: n + 1, state=int, id="w")

    with Harness(job_of(step)) as h:
        h.send("in", ["a", 5])
        h.advance(25)
        h.wait(5)
        h.advance(30)
        assert plain(h.take("out")) == [(20, 30, 1, False)]


def test_an_event_timer_that_a_clock_timer_sets_fires_at_once_if_it_is_due():
    options = {"on_clock_timer": lambda ctx: ctx.timer(1), "on_timer": lambda ctx: [ctx.key]}
    with Harness(job_of(lambda keyed: keyed.process(remind, state=float, id="p", **options))) as h:
        h.send("in", ["a", 5])
        h.wait(5)
        assert h.take("out") == ["a"]


@pytest.mark.parametrize("spilling", [False, True])
def test_without_event_time_a_ttl_runs_on_the_clock(spilling):
    job = job_of(lambda keyed: keyed.distinct(id="seen", ttl=60), timed=False)
    with harness(job, spilling=spilling) as h:
        h.send("in", ["a"], ["b"])
        h.wait(40)
        h.send("in", ["a"])
        h.restart(parallelism=2)
        h.wait(40)
        assert (h.state("seen", "a"), h.state("seen", "b")) == (True, None)
        h.send("in", ["a"], ["b"])
        assert sorted(h.take("out")) == [["a"], ["b"], ["b"]]


@pytest.mark.usefixtures("in_tmp_path")
def test_real_workers_fire_while_input_is_silent_and_at_the_start_after_a_kill(streamlet, tmp_path):
    streamlet.write("""
        from streamlet import Job, Json
        from streamlet_files import FileSink
        from tests.support.connectors import Log

        job = Job("j")
        keyed = job.source(Log("in", finite=False), id="in").key_by(lambda r: r[0])
        keyed.process(
            lambda r, ctx: ctx.clock_timer(ctx.now.timestamp() + r[1]),
            state=int, on_clock_timer=lambda ctx: [ctx.key], id="p",
        ).sink(FileSink("out", format=Json()), id="out")
    """)

    def rung():
        return sorted("".join(f.read_text() for f in tmp_path.glob("out/*.jsonl")).split())

    flags = "submit", "job.py", "--checkpoint-interval", "50ms"
    log = Log("in").append([["silent", 0.5], ["never", 3600]])
    first = streamlet.start(*flags, "--parallelism", 2)
    first.wait_until(rung)
    log.append([["down", 2]])
    first.wait_until(lambda: positions(".streamlet/j") == {"a": 3})
    due_by = time.time() + 2
    first.kill()
    wait_until(lambda: time.time() > due_by)
    second = streamlet.start(*flags)
    second.wait_until(lambda: len(rung()) > 1)
    second.signal(signal.SIGTERM).wait(0)
    assert rung() == ['"down"', '"silent"']
