"""A `BatchSink`'s `write` can fail some records of a batch, each for its own cause."""

import random
from contextlib import contextmanager

import numpy
import pytest

from streamlet import Cause, Drop, JobFailed, Rejected, Retry, TransientError
from streamlet.connector import ConnectorError
from tests.services.handlers import Recording
from tests.services.test_batch_sink import calling, into


def test_each_rejected_record_has_its_own_cause_and_the_rest_are_written_once(run):
    errors = {7: ConnectorError("403"), 2: TransientError("429"), 4: ValueError("400")}
    calls, opened = [], []

    def write(numbers):
        calls.append(list(numbers))
        numbers.clear()
        if len(calls) == 1:
            raise Rejected(errors)

    @contextmanager
    def connect():
        opened.append(True)
        yield write

    handler = Recording(lambda failure: Retry() if failure.cause is Cause.TRANSIENT else Drop())
    run(into(connect, max_size=10, max_wait="1h"), 10, on_failure=handler)
    assert calls == [list(range(10)), [2]]
    assert [(f.record, f.error, f.cause, f.origin.position) for f in handler.failures] == [
        (2, errors[2], Cause.TRANSIENT, "line 3"),
        (4, errors[4], Cause.RECORD, "line 5"),
        (7, errors[7], Cause.DESTINATION, "line 8"),
    ]
    assert not any(failure.maybe_written for failure in handler.failures)
    assert len(opened) == 1


def test_every_good_record_is_written_once_whatever_mixture_of_failures(run):
    chance, written = random.Random(1), []

    def write(numbers):
        if any(n % 101 == 0 for n in numbers):
            raise ValueError("the whole call is refused")
        errors = {i: TransientError("429") for i in range(len(numbers)) if chance.random() < 0.2}
        errors |= {numpy.int64(i): ValueError("400") for i, n in enumerate(numbers) if n % 13 == 0}
        written.extend(n for i, n in enumerate(numbers) if i not in errors)
        raise Rejected(errors)

    handler = Recording()
    run(calling(write, max_size=40), 1500, on_failure=handler, checkpoint_interval="10ms")
    assert sorted(written) == [n for n in range(1500) if n % 13 and n % 101]
    dropped = [failure.record for failure in handler.failures if failure.cause is Cause.RECORD]
    assert sorted(written + dropped) == list(range(1500))


def test_a_connector_error_from_write_is_the_destinations_fault(run):
    def write(numbers):
        raise ConnectorError("403")

    with pytest.raises(JobFailed, match=r"403\s+at .*\s+.*\s+every record would fail"):
        run(calling(write), 3, on_bad_record="drop")


def test_no_checkpoint_passes_a_rejected_record(run):
    def write(numbers):
        raise Rejected({numbers.index(3): TransientError("429")} if 3 in numbers else {})

    with pytest.raises(JobFailed, match=r"has 1 record pending\s+last error: 429"):
        retry = Recording(lambda failure: Retry(after=0.05))
        run(calling(write), 5, on_failure=retry, checkpoint_timeout=1, max_restarts=0)
    written = []
    run(calling(written.extend), 5)
    assert written == list(range(5))


@pytest.mark.parametrize(
    ("errors", "problem"),
    [
        ({3: ValueError()}, "index 3, though the batch has only 0 to 2"),
        ({-1: ValueError()}, "index -1, though"),
        ({"1": ValueError()}, "a str for an index"),
        ({1.0: ValueError()}, "a float for an index"),
        ({True: ValueError()}, "a bool for an index"),
        ({0: ValueError(), 1: "too large"}, "a str for the exception at index 1"),
        ({1: ValueError}, "a type for the exception at index 1"),
        ({1: None}, "a NoneType for the exception"),
        ([1], "a list"),
    ],
)
def test_a_rejection_that_makes_no_sense_fails_the_job_and_settles_nothing(run, errors, problem):
    def write(numbers):
        raise Rejected(errors)

    with pytest.raises(JobFailed, match=f"raised Rejected with {problem}.*index: exception"):
        run(calling(write), 3, on_bad_record="drop")
    written = []
    run(calling(written.extend), 3)
    assert written == [0, 1, 2]


@pytest.mark.parametrize("place", ["map", "map_batch"])
def test_anywhere_else_it_is_the_jobs_fault(run, place):
    def reject(_):
        raise Rejected({0: ValueError("no")})

    def build(numbers):
        options = {"max_size": 2, "max_wait": 0} if place == "map_batch" else {}
        getattr(numbers, place)(reject, **options).print()

    with pytest.raises(JobFailed, match=r"(?s)Rejected.*every record would fail"):
        run(build, 3, on_bad_record="drop")
