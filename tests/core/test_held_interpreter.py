"""Native code that keeps the interpreter to itself, or crashes it."""

import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.connectors import Log, Output
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]

JOB = """
    import ctypes, os, re, psutil, signal
    from pathlib import Path
    from streamlet import Job
    from tests.support.connectors import Log, Output

    def act(n):
        if not Path("began").exists():
            Path("began").touch()
            {line}
        return n

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    job = Job("j")
    job.source(Log("in"), id="in").{step}.sink(Output("out"), id="out")
"""
LINE = "job.py:10"
REGEX = 're.match("(a+)+$", "a" * 64 + "b")'
DEAF = "sum(range(10**14))"
ON_A_THREAD = "map_batch(lambda ns: list(map(act, ns)), max_size=1, max_wait=0)"


def start(streamlet, line, *flags, step="map(act)"):
    Log("in").append([1, 2])
    run = streamlet.start("submit", streamlet.write(JOB.format(line=line, step=step)), *flags)
    run.wait_until(Path("began").exists)
    return run


@pytest.mark.parametrize(("line", "step"), [(REGEX, "map(act)"), (DEAF, ON_A_THREAD)])
def test_the_stop_timeout_holds_and_the_line_is_shown(streamlet, line, step):
    run = start(streamlet, line, "--stop-timeout", "1s", step=step)
    run.signal(signal.SIGTERM).wait(1, timeout_s=30)
    assert "stopped without a last checkpoint" in run.stderr and LINE in run.stderr

    streamlet.run("submit", "job.py")
    assert Output("out").read() == [1, 2]


def test_a_second_signal_ends_the_wait(streamlet):
    run = start(streamlet, DEAF, "--stop-timeout", "1h")
    run.signal(signal.SIGTERM).signal(signal.SIGINT).wait(1, timeout_s=30)
    assert LINE in run.stderr


def test_with_no_signal_the_checkpoint_timeout_ends_it(streamlet):
    run = start(streamlet, "ctypes.PyDLL(None).sleep(600)", "--checkpoint-timeout", "1s")
    run.wait(1, timeout_s=60)
    assert "no checkpoint can complete: a call has held the interpreter" in run.stderr
    assert LINE in run.stderr


@pytest.mark.parametrize("parallelism", [1, 2])
def test_a_segfault_shows_the_line(streamlet, parallelism):
    flags = "--parallelism", parallelism, "--max-restarts", 0
    run = start(streamlet, "ctypes.string_at(0)", *flags).wait()
    assert run.code != 0 and "Segmentation fault" in run.stderr
    assert LINE in run.stderr or 'job.py", line 10' in run.stderr


def test_a_live_worker_gets_the_checkpoint_timeout_and_is_named_meanwhile(streamlet):
    flags = "--parallelism", 2, "--max-restarts", 0, "--checkpoint-interval", "1s"
    run = start(streamlet, "ctypes.PyDLL(None).sleep(33)", *flags).wait(0)
    assert "a call has held the interpreter" in run.stderr and LINE in run.stderr
    assert Output("out").read() == [1, 2]


def sentinel_of(run):
    def find():
        commands = ((p, p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
        watching = (p for p, words in commands if words[6:7] == [str(run.process.pid)])
        return next((p for p in watching if p.info["cmdline"][3].endswith("sentinel.py")), None)

    return wait_until(find)


def test_a_fork_neither_meets_the_sentinel_nor_disarms_it(streamlet):
    line = f"os.fork() or os._exit(0); os.wait(); assert not psutil.Process().children(); {DEAF}"
    run = start(streamlet, line, "--stop-timeout", "1s")
    run.signal(signal.SIGTERM).wait(1, timeout_s=30)
    assert "a call has held the interpreter" in run.stderr


def test_a_paused_job_is_not_asked_for_its_stacks_when_it_wakes(streamlet):
    run = start(streamlet, "while not Path('go').exists(): pass", "--checkpoint-timeout", "1h")
    job, dump = psutil.Process(run.process.pid), 1 << (signal.SIGTTIN - 1)

    def is_asked():
        return (
            int(re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{job.pid}/status").read_text())[1], 16)
            & dump
        )

    job.suspend()
    wait_until(is_asked)
    job.resume()
    assert not is_asked()
    Path("go").touch()
    assert "held the interpreter" not in run.wait(0).stderr


def test_signals_are_heard_though_the_sentinel_is_killed(streamlet):
    Log("in").append([1])
    job = JOB.format(line="pass", step="map(act)").replace('"in")', '"in", finite=False)', 1)
    run = streamlet.start("submit", streamlet.write(job))
    run.wait_until(Output("out").read)
    sentinel = sentinel_of(run)
    sentinel.kill()
    run.signal(signal.SIGTERM).wait(0)


def test_no_sentinel_outlives_its_job(streamlet):
    run = start(streamlet, "ctypes.PyDLL(None).sleep(600)")
    sentinel = sentinel_of(run)
    run.kill()
    wait_until(lambda: not sentinel.is_running() or sentinel.status() == psutil.STATUS_ZOMBIE)
