"""`streamlet submit`, `plan`, `init` and `dead-letters`: messages, signals and exit codes."""

import shutil
import signal

import pytest

from tests.support.connectors import Log, Output
from tests.support.directories import positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DIRECTORY = ".streamlet/j"

HEADER = """
import sys, time
from pathlib import Path
from streamlet import *
from tests.support.connectors import Log, Output
from tests.support.faults import HOLD, Scripted
job = Job("j")
"""
FINITE = (
    HEADER + 'job.source(Log("in"), id="in").map(lambda n: 10 // n).sink(Output("out"), id="out")'
)
ENDLESS = FINITE.replace('Log("in")', 'Log("in", finite=False)')
STALLED = (
    HEADER
    + """
sink = Scripted(lambda *_: Path("sent").touch() or HOLD)
job.source(Log("in", finite=False, chunk_size=1), id="in").sink(sink, id="out")
"""
)
HANGING = (
    HEADER
    + """
def hang(n):
    if not Path("hung").exists():
        Path("hung").touch()
        time.sleep(600)
    return n
job.source(Log("in"), id="in").map(hang).sink(Output("out"), id="out")
"""
)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (FINITE, ["missing.py"], "missing.py does not exist"),
        ("x = 1\n{}['key']", ["job.py"], "KeyError: 'key'\n  at "),
        ("def broken(:", ["job.py"], "not valid Python"),
        ("x = 1", ["job.py"], "defines no job"),
        (FINITE + "\nother = Job('k')", ["job.py"], "use job.py:job or job.py:other"),
        (FINITE, ["job.py:typo"], 'no single job named "typo"'),
        (FINITE + "\njob.run()", ["job.py"], "__main__"),
        (HEADER + "job.source(Log('in'), id='in')", ["job.py"], "job.py:8) ends nowhere"),
        (FINITE, ["job.py", "--checkpoint-interval", "soon"], "a number with ms, s, m, h or d"),
        (FINITE, ["job.py", "--parallelism", "0"], "from 1 to 256"),
        (FINITE, ["job.py", "--allow-gap", "typo"], "the id of a source (in)"),
        (FINITE, ["job.py", "--checkpoints", "ftp://x"], "use a path, or s3://"),
        (FINITE, ["job.py", "--feed", "a=b"], "add --sandbox"),
    ],
)
def test_wrong_usage_exits_2_with_the_fix(streamlet, source, arguments, message):
    streamlet.write(source)
    log = streamlet.run("submit", *arguments, code=2).stderr
    assert message in log and "Traceback" not in log


def test_a_failure_exits_1_with_the_users_line_and_not_ours(streamlet):
    Log("in").append([1, 0])
    log = streamlet.run("submit", streamlet.write(FINITE), code=1).stderr
    assert "ZeroDivisionError" in log and "job.py:8: " in log and "position 1" in log
    assert "_operators" not in log


def test_an_unusable_directory_is_named(streamlet):
    Log("in").append([1])
    log = streamlet.run("submit", streamlet.write(FINITE), "--checkpoints", "job.py", code=1).stderr
    assert "the checkpoint store job.py" in log and "Traceback" not in log


def test_a_job_is_picked_by_name_and_gets_its_arguments(streamlet):
    Log("in").append([1])
    streamlet.write("GREETING = 'hello'", "sibling.py")
    streamlet.write(
        HEADER
        + "from sibling import GREETING\nother = Job('k')\n"
        + "other.source(Log('in'), id='in').map(lambda _: [GREETING, *sys.argv[1:]]).print()"
    )
    run = streamlet.run("submit", "job.py:k", "--parallelism", "2", "--", "--level", "3")
    assert run.stdout == "['hello', '--level', '3']\n"


def test_plan_shows_the_chains_and_reads_nothing(streamlet, tmp_path):
    streamlet.write(
        HEADER
        + """
a = job.source(Log("in"), id="a", event_time=float)
a.filter(bool).print()
both = a.union(job.source(Log("in"), id="b", event_time=float))
sums = both.key_by(str).window(Tumbling(60)).fold(max, state=int, id="sums")
sums.sink(Output("out"), id="out")
sums.late.discard()
"""
    )
    assert streamlet.run("plan", "job.py").stdout.split("\n\n")[1:] == [
        'chain 1\n  source "a": Log in\n    filter:bool\n      print:1',
        'chain 2\n  source "b": Log in',
        "chain 3, from a, b\n  union:1\n    key_by:str",
        'chain 4, from key_by:str\n  fold "sums": Tumbling(60)\n'
        '    sink "out": Output\n    (late) discard:1\n',
    ]
    assert not (tmp_path / ".streamlet").exists()


def test_a_lost_directory_is_refused_and_not_taken_for_a_fresh_start(streamlet):
    Log("in").append([1])
    job = streamlet.write(FINITE)
    assert "starts afresh" in streamlet.run("init", job).stderr.splitlines()[0]
    assert Output("out").read() == []
    assert "left as it is" in streamlet.run("init", job).stdout
    first_line = streamlet.run("submit", job, "--require-checkpoint").stderr.splitlines()[0]
    assert f"resumes from checkpoint 0 in {DIRECTORY}" in first_line
    shutil.rmtree(DIRECTORY)
    assert "streamlet init" in streamlet.run("submit", job, "--require-checkpoint", code=1).stderr
    assert Output("out").read() == [10]


def test_dead_letters_are_shown_as_text(streamlet):
    Log("in").append([b"\x1b[2Jbad", 0])
    streamlet.run("submit", streamlet.write(FINITE), "--on-bad-record", "dead-letter")
    shown = streamlet.run("dead-letters", DIRECTORY).stdout
    assert r"payload: \x1b[2Jbad" in shown and "position 1" in shown and "2 dead letters" in shown
    assert [letter["payload"] for letter in streamlet.dead_letters(DIRECTORY)] == ["\x1b[2Jbad", 0]
    assert "holds no checkpoint" in streamlet.run("dead-letters", "elsewhere", code=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_job_with_a_last_checkpoint(streamlet, number):
    Log("in").append([1, 2])
    run = streamlet.start("submit", streamlet.write(ENDLESS), "--checkpoint-interval", "1h")
    run.wait_until(lambda: len(Output("out").read()) == 2)
    run.signal(number).wait(0)
    assert positions(DIRECTORY) == {"a": 2}


def test_a_stop_that_cannot_settle_its_records_exits_1_in_time(streamlet, tmp_path):
    Log("in").append(range(50))
    run = streamlet.start("submit", streamlet.write(STALLED), "--stop-timeout", "2s")
    run.wait_until((tmp_path / "sent").exists)
    assert "records pending" in run.signal(signal.SIGTERM).wait(1).stderr
    assert positions(DIRECTORY) == {"a": 0}


def test_a_stop_that_has_its_last_checkpoint_is_clean_though_tidying_up_is_cut_short(
    streamlet, tmp_path
):
    Log("in").append([1])
    job = """
        import pathlib, threading
        from streamlet import Job
        from tests.support.connectors import Log, Output

        class SlowToHear(Log):
            def checkpointed(self, positions):
                pathlib.Path("told").touch()
                threading.Event().wait()

        job = Job("j")
        job.source(SlowToHear("in", finite=False), id="in").sink(Output("out"), id="out")
    """
    run = streamlet.start("submit", streamlet.write(job), "--checkpoint-interval", "1h")
    run.wait_until(Output("out").read)
    run.signal(signal.SIGTERM).wait_until((tmp_path / "told").exists)
    log = run.signal(signal.SIGTERM).wait(0).stderr
    assert "tidying up was cut short" in log and "stopped at checkpoint 1" in log
    assert positions(DIRECTORY) == {"a": 1}


def test_a_second_signal_stops_without_waiting(streamlet, tmp_path):
    Log("in").append([1])
    run = streamlet.start("submit", streamlet.write(HANGING), "--stop-timeout", "1h")
    run.wait_until((tmp_path / "hung").exists)
    run.signal(signal.SIGINT).wait_for_log("stopping")
    assert "at a second signal" in run.signal(signal.SIGINT).wait(1).stderr
    assert positions(DIRECTORY) == {"a": 0}


@pytest.mark.parametrize("parallelism", [1, 2])
@pytest.mark.slow
def test_a_function_that_hangs_is_named_and_the_job_restarts(streamlet, parallelism):
    Log("in").append([1, 2])
    flags = ["--checkpoint-interval", "0.5s", "--checkpoint-timeout", "2s"]
    run = streamlet.run("submit", streamlet.write(HANGING), *flags, "--parallelism", parallelism)
    assert '"map:hang" has not returned' in run.stderr and "job.py:12" in run.stderr
    assert Output("out").read() == [1, 2]


def test_a_second_copy_is_refused_and_a_dead_one_is_replaced_at_once(streamlet):
    log = Log("in").append([1])
    first = streamlet.start("submit", streamlet.write(ENDLESS))
    first.wait_until(Output("out").read)
    assert "already running" in streamlet.run("submit", "job.py", code=1).stderr
    first.kill()
    log.append([2])
    replacement = streamlet.start("submit", "job.py")
    replacement.wait_until(lambda: 5 in Output("out").read())
    assert "waiting" not in replacement.stderr


def test_ending_a_forked_child_does_not_stop_the_job(streamlet):
    Log("in").append(range(20))
    streamlet.write(
        HEADER
        + """
import multiprocessing

def fork_and_end(n):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start()
    child.terminate()
    child.join()
    return n

job.source(Log("in"), id="in").map(fork_and_end).sink(Output("out"), id="out")
"""
    )
    assert "finished" in streamlet.run("submit", "job.py").stderr
    assert Output("out").read() == list(range(20))


def test_a_password_in_the_users_line_is_not_shown(streamlet):
    Log("in").append([1])
    line = 'lambda n: dict(url="pg://app:hunter2@db", password="hunter2")[n]'
    streamlet.write(FINITE.replace("lambda n: 10 // n", line))
    log = streamlet.run("submit", "job.py", code=1).stderr
    assert 'pg://app:***@db", password="***")[n]' in log and "hunter2" not in log
