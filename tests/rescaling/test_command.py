"""`streamlet rescale` and `--parallelism MIN..MAX`, with real processes."""

import json
import logging
import re
import signal
import threading
import urllib.request

import pytest
from click.testing import CliRunner

from streamlet import InvalidJob, Job
from streamlet._cli import main
from streamlet._store.checkpoints import read_head
from streamlet._store.local import LocalStore
from streamlet._store.status import read_status
from tests.rescaling.jobs import COUNTING, Counts
from tests.support.connectors import Log, Output
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(autouse=True)
def logging_put_back():
    """The command takes over the logging of this process, in which other tests run later."""
    log = logging.getLogger("streamlet")
    before = log.handlers, log.propagate, logging.lastResort, log.level
    yield
    log.handlers, log.propagate, logging.lastResort, level = before
    log.setLevel(level)


@pytest.fixture
def counts(streamlet, tmp_path):
    streamlet.write(COUNTING)
    return Counts(tmp_path)


def submit(streamlet, *flags):
    return streamlet.start("submit", "job.py", "--checkpoints", "state", *flags)


def command(*arguments, code=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == code, result.output
    return result.output


def rescale(workers, code=0):
    return command("rescale", "state", "--parallelism", workers, code=code)


def status():
    return json.loads(command("status", "state", "--json"))


def test_from_the_submits_own_process_to_others_and_back(streamlet, counts):
    run = submit(streamlet, "--http", 0, "--max-restarts", 0)
    assert counts.pids_after_sending(run) == {run.process.pid}
    url = run.wait_until(lambda: re.search(r"http://[\d.:]+", run.stderr))[0]
    streamlet.write("raise RuntimeError('an edit since the submit')")
    answers, done = [], threading.Event()

    def keep_sending_and_asking():
        while not done.wait(0.02):
            counts.send(10)
            with urllib.request.urlopen(f"{url}/healthz") as answer:
                answers.append(answer.status)

    for workers in (3, 1):
        done.clear()
        (thread := threading.Thread(target=keep_sending_and_asking)).start()
        said = streamlet.run("rescale", "state", "--parallelism", workers).stdout
        assert thread.is_alive()
        done.set()
        thread.join()
        assert said.startswith(f"the job in state has {workers} worker")
        run.wait_until(lambda: len(counts.output.read()) == counts.sent)
        pids = counts.pids_after_sending(run)
        assert (len(pids), run.process.pid in pids) == (workers, workers == 1)
    run.signal(signal.SIGTERM).wait(0)

    counts.assert_exact()
    last = status()
    assert [(m["from_workers"], m["to_workers"]) for m in last["rescales"]] == [(1, 3), (3, 1)]
    assert (last["restarts"], set(answers)) == (0, {200})
    assert "rescaling from 1 to 3 workers: asked for" in run.stderr
    assert "warning" not in run.stderr


def test_a_job_that_began_with_several_keeps_a_lone_worker_in_a_process(streamlet, counts):
    run = submit(streamlet, "--parallelism", "2")
    assert len(counts.pids_after_sending(run)) == 2
    assert "submit it with --parallelism 1" in rescale(1)
    (pid,) = counts.pids_after_sending(run)
    assert pid != run.process.pid
    run.signal(signal.SIGTERM).wait(0)
    counts.assert_exact()


def test_workers_that_cannot_load_the_job_leave_it_as_it_was(streamlet, counts, tmp_path):
    run = submit(streamlet, "--parallelism", "1..2")
    counts.pids_after_sending(run)
    assert "within --parallelism 1..2, and 3 is outside" in rescale(3, code=2)
    (tmp_path / ".broken").touch()
    said = rescale(2, code=1)
    assert "cannot rescale, so the job stays at 1 worker: " in said
    assert "the licence server allows no more" in said
    assert counts.pids_after_sending(run) == {run.process.pid}
    run.signal(signal.SIGTERM).wait(0)

    counts.assert_exact()
    assert (status()["restarts"], status()["rescales_failed"]) == (0, 1)
    assert "no job is running in state: it has stopped" in rescale(2, code=1)


def test_a_job_that_is_killed_in_the_middle_says_so_and_resumes(streamlet, counts, tmp_path):
    run = submit(streamlet)
    counts.pids_after_sending(run)
    (tmp_path / ".slow").touch()
    asking = streamlet.start("rescale", "state", "--parallelism", 3)
    run.wait_until(lambda: (tmp_path / ".loading").exists() and status()["phase"] == "rescaling")
    run.kill()
    (tmp_path / ".slow").unlink()
    assert "no job is running in state: it died" in asking.wait(1).stderr
    assert "submit it with --parallelism 2" in rescale(2, code=1)

    run = submit(streamlet)
    counts.pids_after_sending(run)
    run.signal(signal.SIGTERM).wait(0)
    counts.assert_exact()


def test_commands_that_wait_say_so_if_the_job_is_submitted_again(streamlet, counts):
    store, run = LocalStore("state"), submit(streamlet)
    counts.pids_after_sending(run)
    run.signal(signal.SIGSTOP)
    last_request = f"runs/{read_head(store)[0].run}/last-request"

    def ask_and_pause(*arguments):
        before, asking = store.read(last_request), streamlet.start(*arguments)
        asking.wait_until(lambda: store.read(last_request) != before)
        return asking.signal(signal.SIGSTOP)

    waiting = ask_and_pause("rescale", "state", "--parallelism", 2), ask_and_pause("stop", "state")
    run.kill()
    run = submit(streamlet)
    counts.pids_after_sending(run)

    for asking in waiting:
        said = asking.signal(signal.SIGCONT).wait(1).stderr
        assert "a new run took over state while this command waited" in said
    run.wait_until(lambda: status()["phase"] == "running")  # The stored status is a beat behind.
    assert status()["parallelism"] == 1


def test_a_job_that_no_worker_could_import_is_refused_and_runs_on(tmp_path):
    job, output = Job("local"), Output("out")
    job.source(Log("in", finite=False).append([1]), id="in").sink(output, id="out")
    with pytest.raises(InvalidJob, match="import the job from its file"):
        job.run(parallelism="1..2")

    (thread := threading.Thread(target=job.run, kwargs={"checkpoints": "state"})).start()
    try:
        wait_until(output.read)
        assert "import the job from its file" in rescale(2, code=1)
        assert read_head(LocalStore("state"))[0].attempt == 1
    finally:
        command("stop", "state")
        thread.join()


def test_a_run_of_an_older_release_is_not_waited_for(streamlet, counts):
    run = submit(streamlet)
    counts.pids_after_sending(run)
    store = LocalStore("state")
    name = read_head(store)[0].run
    wait_until(lambda: read_status(store, name))
    run.signal(signal.SIGSTOP)
    fields = json.loads(store.read(f"runs/{name}/status.json"))
    del fields["rescale_answers"]
    store.write(f"runs/{name}/status.json", json.dumps(fields).encode())
    assert "a release of Streamlet that cannot rescale" in rescale(2, code=1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("0", "a whole number from 1 to 256, not 0"),
        ("257", "a whole number from 1 to 256, not 257"),
        ("1..300", "a whole number from 1 to 256, not 300"),
        ("8..2", "write 2..8"),
        *((text, 'a range such as "1..8"') for text in ("two", "-1", "1-8", "1..", "1.5", "1...8")),
        pytest.param("9" * 5000, 'a range such as "1..8"', id="too long for int"),
    ],
)
def test_a_wrong_number_is_refused_before_anything_is_touched(given, expected, tmp_path):
    assert ("one number" if ".." in given else "from 1 to 256") in rescale(given, code=2)
    assert expected in command("submit", "job.py", "--parallelism", given, code=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("given", [(1, 8), range(1, 9), True, 2.0, None])
def test_run_says_how_to_write_a_range(given):
    with pytest.raises(InvalidJob, match="or a range such as"):
        Job("any").run(parallelism=given)


def test_rescale_needs_a_job():
    assert "no checkpoint" in rescale(2, code=1)
