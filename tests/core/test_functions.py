"""A function that could never be called is refused when the job is built."""

import functools
import operator
from unittest.mock import Mock

import pytest

from streamlet import InvalidJob, Job, Session
from tests.support.connectors import unused_source


def stream():
    return Job("j").source(unused_source(), id="in", event_time=float)


def process(fn=lambda value, ctx: None, **options):
    return stream().key_by(str).process(fn, state=int, id="p", **options)


def fold(fn=operator.add, **options):
    return stream().key_by(str).window(Session(1)).fold(fn, state=int, id="w", **options)


USES = {
    "map": (1, lambda fn: stream().map(fn)),
    "filter": (1, lambda fn: stream().filter(fn)),
    "flat_map": (1, lambda fn: stream().flat_map(fn)),
    "map_batch": (1, lambda fn: stream().map_batch(fn, max_size=1, max_wait=0)),
    "key_by": (1, lambda fn: stream().key_by(fn)),
    "event_time": (1, lambda fn: Job("j").source(unused_source(), id="in", event_time=fn)),
    "on_failure": (1, lambda fn: stream().map(str, on_failure=fn)),
    "process": (2, process),
    "on_timer": (1, lambda fn: process(on_timer=fn)),
    "migrate": (1, lambda fn: process(migrate=fn)),
    "fold": (2, fold),
    "merge": (2, lambda fn: fold(merge=fn)),
}
TAKING = [lambda: 0, lambda a: 0, lambda a, b: 0, lambda a, b, c: 0]


@pytest.mark.parametrize("use", USES)
def test_the_wrong_number_of_arguments_is_refused_with_the_line(use):
    count, build = USES[use]
    build(TAKING[count])
    for wrong in (TAKING[count - 1], TAKING[count + 1]):
        with pytest.raises(InvalidJob, match=rf"^{use} \(.*test_functions.py:\d+\) calls its"):
            build(wrong)


def test_the_message_says_what_to_write_and_shows_no_default():
    def count(value, *, password="hunter2"):
        pass

    with pytest.raises(InvalidJob) as refusal:
        process(count)
    assert "with (value, ctx), but count takes (value, password): make it" in str(refusal.value)


def with_connection(fn):
    @functools.wraps(fn)
    def wrapper(value):
        return fn("connection", value)

    return wrapper


@pytest.mark.parametrize(
    "fn",
    [
        int,
        dict,
        max,
        str.upper,
        "{}".format,
        operator.itemgetter(0),
        functools.partial(operator.add, 1),
        functools.cache(lambda value: value),
        with_connection(lambda connection, value: value),
        lambda value, scale=2: value,
        lambda *values: values,
        Mock(),
    ],
)
def test_whatever_can_be_called_is_accepted(fn):
    assert stream().map(fn)
