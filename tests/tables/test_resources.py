"""`job.resource`: opened before the first record, refreshed, and always closed."""

import os
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext
from itertools import count
from pathlib import Path

import pytest

from streamlet import BatchSink, InvalidJob, Job, JobFailed, TransientError
from streamlet.testing import Harness, run
from tests.state.support import Kept
from tests.support.connectors import Log, Output, unused_sink, unused_source
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Models:
    """Opens numbered values, and knows which are open."""

    def __init__(self):
        self.open, self.error, self._numbers = set(), None, count()

    @contextmanager
    def load(self):
        if self.error:
            raise self.error
        self.open.add(number := next(self._numbers))
        yield number
        self.open.remove(number)


def scoring(open, on_failure=None, **options):
    job = Job("j", on_failure=on_failure)
    model = job.resource(open, **options)
    keyed = job.source(unused_source(), id="in").key_by(int)
    keyed.process(lambda _, ctx: [model.get()], state=int, id="p").sink(unused_sink(), id="out")
    return job


def test_each_worker_opens_its_own_once_and_closes_it_at_a_restart_and_at_the_end():
    models = Models()
    with Harness(scoring(models.load), parallelism=2) as h:
        assert models.open == {0, 1}
        h.send("in", *range(20))
        assert set(h.take("out")) == {0, 1}
        h.restart(parallelism=3)
        assert models.open == {2, 3, 4}
    assert not models.open


def test_it_is_closed_when_the_job_fails_and_restarts():
    job, models, sink = Job("j"), Models(), Kept()
    model = job.resource(models.load)

    def score(_):
        assert models.open == {model.get()}
        raise MemoryError if model.get() == 0 else ValueError("for good")

    job.source(Log("in").append([1]), id="in").map(score).sink(sink, id="out")
    with pytest.raises(JobFailed, match="for good"):
        job.run()
    assert not models.open


def test_a_resource_may_use_an_earlier_one_and_all_outlast_the_sinks():
    job, events = Job("j"), []

    @contextmanager
    def opened(name, needs=lambda: None):
        events.append(("open", name, needs()))
        yield name if name != "sink" else list
        events.append(("close", name, needs()))

    first = job.resource(lambda: opened("first"))
    second = job.resource(lambda: opened("second", first.get))
    sink = BatchSink(lambda: opened("sink", second.get), max_size=1, max_wait=0)
    job.source(Log("in").append([1]), id="in").sink(sink, id="out")
    job.run()
    chain = [("first", None), ("second", "first"), ("sink", "second")]
    assert events == [("open", *e) for e in chain] + [("close", *e) for e in reversed(chain)]


def test_it_is_opened_used_and_closed_on_one_thread():
    job, sink = Job("j"), Kept()
    db = job.resource(lambda: closing(sqlite3.connect(":memory:")))
    numbers = job.source(Log("in").append([2]), id="in")
    numbers.map(lambda n: db.get().execute("select ? * 2", [n]).fetchone()).sink(sink, id="out")
    job.run()
    assert sink.delivered == [(4,)]


def test_an_error_in_open_is_never_blamed_on_a_record():
    models, failures = Models(), []
    job = scoring(models.load, on_failure=failures.append)
    job.resource(lambda: {}["weights"])
    with pytest.raises(JobFailed, match=r"test_resources.py:\d+\) failed to open: KeyError"):
        run(job, {"in": [1]})
    assert not failures and not models.open


def test_a_refresh_replaces_the_value_and_one_that_fails_leaves_it(caplog):
    models = Models()
    with Harness(scoring(models.load, refresh=3600)) as h:

        def after(wait):
            h.wait(wait)
            h.send("in", 1)
            return h.take("out"), models.open

        assert after(3000) == ([0], {0})
        assert after(600) == ([1], {1})
        models.error = TransientError("the registry is down")
        assert after(3600) == ([1], {1})
        assert "could not refresh, so the old value stays: the registry is down" in caplog.text
        models.error = None
        assert after(60) == ([2], {2})
    assert not models.open


def test_a_refresh_stops_no_record_and_closes_no_value_under_a_call():
    job, models, sink, threads = Job("j"), Models(), Kept(), []

    def load():
        threads.append(threading.current_thread())
        return models.load()

    model = job.resource(load, refresh=0.05)

    def score(values):
        number = model.get()
        wait_until(lambda: model.get() != number)
        threading.Event().wait(0.2)  # Time for further refreshes and checkpoints, were any let by.
        return [(number in models.open, len(models.open))]

    numbers = job.source(Log("in").append([1]), id="in")
    numbers.map_batch(score, max_size=1, max_wait=0).sink(sink, id="out")
    job.run(checkpoint_interval="10ms")
    assert sink.delivered == [(True, 2)] and threads[1] is not threads[0]
    wait_until(lambda: not models.open)


def test_each_process_has_its_own_and_closes_it(streamlet):
    Log("in").append(range(40))
    streamlet.write("""
        import contextlib, os
        from streamlet import Job
        from tests.support.connectors import Log, Output

        @contextlib.contextmanager
        def connect():
            yield os.getpid()
            open(f"closed-{os.getpid()}", "x").close()

        job = Job("j")
        pid = job.resource(connect)
        keyed = job.source(Log("in"), id="in").key_by(int).fold(max, state=int, id="f")
        pids = keyed.map_batch(lambda some: [pid.get() for _ in some], max_size=5, max_wait=0)
        pids.sink(Output("out"), id="out")
    """)
    assert "resource:connect" in streamlet.run("plan", "job.py").stdout
    streamlet.run("submit", "job.py", "--parallelism", "2")
    closed = {int(path.name.removeprefix("closed-")) for path in Path().glob("closed-*")}
    assert set(Output("out").read()) == closed and len(closed - {os.getpid()}) == 2
    assert "resource:connect" in streamlet.run("status", ".streamlet/j").stdout


def forgot_the_decorator():
    yield


@pytest.mark.parametrize(
    ("open", "options", "message"),
    [
        (nullcontext(), {}, "pass it uncalled"),
        (forgot_the_decorator, {}, "add @contextlib.contextmanager"),
        ({}, {}, "needs a function"),
        (lambda path: path, {}, r"calls its function with \(\)"),
        (dict, {"refresh": 0}, "refresh"),
    ],
)
def test_wrong_arguments_are_refused(open, options, message):
    with pytest.raises(InvalidJob, match=message):
        Job("j").resource(open, **options)


def test_reading_outside_a_running_job_says_so():
    with pytest.raises(InvalidJob, match='"resource:dict" was read outside a running job'):
        Job("j").resource(dict).get()
