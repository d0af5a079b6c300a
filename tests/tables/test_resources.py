"""`job.resource`: opened before the first record, refreshed, and always closed."""

import gc
import os
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import count
from pathlib import Path

import pytest

from streamlet import BatchSink, InvalidJob, Job, JobFailed, TransientError
from streamlet.testing import Harness, run
from tests.state.support import Kept
from tests.support.connectors import Log, Output, unused_sink, unused_source
from tests.support.scale import scaled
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


def test_a_refresh_that_hangs_draws_warnings_while_records_go_on(caplog):
    models, meanwhile = Models(), []

    def load():
        if models.open == {0}:
            for _ in range(2):  # The job goes on inside this call, as it would beside its thread.
                h.wait(600)
                h.send("in", 1)
                meanwhile.extend(h.take("out"))
        return models.load()

    with Harness(scoring(load, refresh=3600)) as h:
        h.wait(3600)
        h.send("in", 1)
        assert (meanwhile, h.take("out"), models.open) == ([0, 0], [1], {1})
    assert caplog.text.count("for a refresh, so the old value stays") == 2


@pytest.mark.skipif(scaled(True, soak=False), reason="runs in `make soak`")
def test_a_job_ends_without_a_refresh_that_hangs_and_closes_what_that_opens_later():
    job, models, sink = Job("j"), Models(), Kept()
    hangs, may_return, was_closed = threading.Event(), threading.Event(), threading.Event()

    @contextmanager
    def load_slowly():
        hangs.set()
        assert may_return.wait(60)
        yield "too late"
        was_closed.set()

    model = job.resource(lambda: load_slowly() if models.open else models.load(), refresh=0.01)
    numbers = job.source(Log("in").append([1]), id="in")
    scores = numbers.map_batch(lambda _: [hangs.wait(60) and model.get()], max_size=1, max_wait=0)
    scores.sink(sink, id="out")
    job.run()
    assert sink.delivered == [0] and not models.open and not was_closed.is_set()
    may_return.set()
    assert was_closed.wait(60)


def test_it_is_closed_when_a_function_that_hangs_is_abandoned():
    job, models = Job("j"), Models()
    model = job.resource(models.load)

    def hang(_):
        assert models.open == {model.get()}
        threading.Event().wait(60)

    job.source(Log("in").append([1]), id="in").map(hang).sink(Kept(), id="out")
    with pytest.raises(JobFailed, match='"map:hang" has not returned'):
        job.run(checkpoint_interval="10ms", checkpoint_timeout=1, max_restarts=0)
    assert not models.open


def test_a_worker_that_the_collector_closes_leaves_the_running_context_alone():
    variable, closed = ContextVar("variable", default="untouched"), []

    @contextmanager
    def open():
        yield 0
        closed.append(variable.set("touched"))

    manager = open()  # Kept, or the collector might close it before it closes the worker.
    Harness(scoring(lambda: manager)).__enter__()
    gc.collect()
    assert closed
    assert variable.get() == "untouched"


def test_a_passing_error_in_open_restarts_a_job_that_has_been_running(caplog):
    job, sink = Job("j"), Kept()
    attempts = iter(["first", ConnectionError("the registry is down"), "third"])

    def load():
        if isinstance(outcome := next(attempts), Exception):
            raise outcome
        return outcome

    def score(_):
        if model.get() == "first":
            raise MemoryError
        return model.get()

    model = job.resource(load)
    job.source(Log("in").append([1]), id="in").map(score).sink(sink, id="out")
    job.run()
    assert sink.delivered == ["third"]
    assert "failed to open: ConnectionError: the registry is down" in caplog.text


def test_an_async_context_manager_is_refused_rather_than_left_unopened():
    @asynccontextmanager
    async def connect():
        yield "connection"

    with pytest.raises(JobFailed, match=r"failed to open: .* async context manager"):
        run(scoring(connect), {"in": [1]})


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
