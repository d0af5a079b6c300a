"""A record is given up only for a fault of its own, and every such fault reaches the handler."""

import errno
import json
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from streamlet import BatchSink, Drop, FailurePolicy, Job, JobFailed
from streamlet._dataflow.elements import Batch
from streamlet.connector import ConnectorError
from streamlet.testing import run
from tests.support.connectors import Log, Output, unused_sink, unused_source
from tests.support.directories import positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def job_with(place, function, on_failure):
    job = Job("j", on_failure=on_failure)
    format = SimpleNamespace(decode=function, encode=bytes) if place == "format" else None
    stream = job.source(Log("in", format=format).append([1, 2, 3]), id="in")
    if place == "map":
        stream = stream.map(function)
    elif place == "map_batch":
        stream = stream.map_batch(function, max_size=2, max_wait=0)
    elif place == "process":
        stream = stream.key_by(str).process(function, state=int, id="p")
    stream.sink(
        BatchSink(lambda: nullcontext(function)) if place == "sink" else unused_sink(), id="out"
    )
    return job


def raising(error):
    def function(*_):
        raise error

    return function


def wrapping_a_memory_error(*_):
    try:
        raise MemoryError
    except MemoryError as error:
        wrapper = KeyError("model")
        wrapper.__cause__ = error
    raise ValueError("could not load") from wrapper


@pytest.mark.parametrize("function", [raising(MemoryError()), wrapping_a_memory_error])
@pytest.mark.parametrize("place", ["format", "map", "map_batch", "process", "sink"])
def test_running_out_of_memory_drops_nothing_whatever_the_handler(place, function):
    with pytest.raises(JobFailed, match="ran out of memory"):
        job_with(place, function, lambda failure: Drop()).run(max_restarts=0)
    assert positions(".streamlet/j") == {"a": 0}


@pytest.mark.parametrize(
    ("place", "function"),
    [
        ("format", raising(OSError(errno.EMFILE, "Too many open files"))),
        ("format", raising(ConnectionResetError())),
        ("map", raising(ModuleNotFoundError("No module named 'model'"))),
        ("map", raising(ConnectorError("the registry refused our login"))),
        ("map_batch", lambda records: None),
        ("process", lambda record, ctx: ctx.timer(5)),
        ("process", lambda record, ctx: [ctx.timestamp]),
        ("process", lambda record, ctx: record),
    ],
)
def test_a_fault_of_the_machine_or_of_the_job_drops_nothing(place, function):
    with pytest.raises(JobFailed):
        job_with(place, function, FailurePolicy(Drop(), attempts=1)).run(max_restarts=0)
    assert positions(".streamlet/j") == {"a": 0}


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def keyed_copy(step=lambda value: value):
    job = Job("j")
    keyed = job.source(unused_source(), id="in").map(step).key_by(lambda _: "key")
    keyed.process(lambda value, ctx: [value], state=int, id="p").sink(unused_sink(), id="out")
    return job


@pytest.mark.parametrize("parallelism", [1, 2, 3])
def test_a_payload_may_nest_200_deep_at_any_parallelism(parallelism):
    payloads = [b"[" * depth + b"0" + b"]" * depth for depth in (200, 201, 500, 970, 50_000)]
    splits = {"a": payloads, "b": payloads[:1]}
    out = run(keyed_copy(), {"in": splits}, parallelism=parallelism, on_bad_record="dead-letter")
    assert out["out"] == [nested(200)] * 2
    assert [letter["payload"].encode() for letter in out.dead_letters] == payloads[1:]
    assert "over 200 levels" in out.dead_letters[0]["error"]["message"]


@pytest.mark.parametrize("parallelism", [1, 2])
def test_a_record_that_a_function_nests_too_deeply_is_a_dead_letter(parallelism):
    splits = dict.fromkeys("ab", (3, 500, 970, 5000))
    job = keyed_copy(nested)
    out = run(job, {"in": splits}, parallelism=parallelism, on_bad_record="dead-letter")
    assert out["out"] == [nested(3)] * 2
    assert [letter["encoding"] for letter in out.dead_letters] == ["repr"] * 6


@dataclass
class Envelope:
    content: object


def test_nesting_counts_inside_a_dataclass():
    job, splits = keyed_copy(lambda depth: Envelope(nested(depth))), dict.fromkeys("ab", (3, 600))
    out = run(job, {"in": splits}, parallelism=2, on_bad_record="dead-letter")
    assert out["out"] == [Envelope(nested(3))] * 2 and len(out.dead_letters) == 2


def test_a_record_that_refers_to_itself_is_not_deep():
    def looped(value):
        record = [value]
        record.append(record)
        return record

    assert run(keyed_copy(looped), {"in": [7]}, parallelism=2)["out"][0][0] == 7


class Hostile(Exception):
    def __bool__(self):
        raise ValueError("the truth is ambiguous")

    def __repr__(self):
        raise RuntimeError("no words")

    __str__ = __repr__


def test_a_verdict_whose_truth_test_raises_reaches_the_handler():
    job = Job("j")
    kept = job.source(unused_source(), id="in").filter(lambda n: Hostile() if n == 2 else n)
    kept.sink(unused_sink(), id="out")
    out = run(job, {"in": [0, 1, 2, 3]}, on_bad_record="dead-letter")
    assert out["out"] == [1, 3]
    assert [letter["payload"] for letter in out.dead_letters] == [2]


def test_a_record_or_an_error_that_cannot_be_shown_is_still_a_dead_letter(streamlet, capsys):
    job = Job("j")
    records = job.source(Log("in").append([1, 2]), id="in").map(lambda n: n % 2 or Hostile())
    records.print()
    records.map(lambda n: n if n == 1 else raising(n)()).sink(Output("out"), id="out")
    job.run(on_bad_record="dead-letter")
    assert capsys.readouterr().out == "1\n" and Output("out").read() == [1]
    letters = streamlet.dead_letters(".streamlet/j")
    assert len(letters) == 2 and "Hostile" in json.dumps(letters[0]["payload"])


def test_the_columns_of_a_batch_travel_together():
    batch = Batch([*"abc"], [1, 2, 3], keys=[*"xyz"])
    for last in (
        [*batch.cut(2)][1],
        batch.with_values(["c"], [2]),
        batch.with_values([*"ABc"]).at([2]),
    ):
        assert (last.values, last.times, last.keys) == (["c"], [3], ["z"])
    with pytest.raises(ValueError, match="has a column of 3"):
        batch.with_values(["one"])
