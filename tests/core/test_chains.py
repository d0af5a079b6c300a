"""Decoding and stateless steps run as one loop, and each is still a step of its own."""

import json
import random
from collections import Counter

import msgspec
import pytest

from streamlet import DeadLetter, Job, Json, Retry
from streamlet.testing import run
from tests.support.connectors import Log, Output, unused_sink, unused_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_record_passes_every_step_before_the_next_is_decoded():
    calls = []

    class Number(msgspec.Struct):
        n: int

        def __post_init__(self):
            calls.append("decode")

    log = Log("in", chunk_size=200).append([{"n": n} for n in range(200)])
    log.format = Json(Number)
    job = Job("j")
    numbers = job.source(log, id="in").filter(lambda _: not calls.append("filter"))
    numbers.map(lambda _: calls.append("map")).discard()
    job.run()
    assert calls == ["decode", "filter", "map"] * 200


@pytest.mark.parametrize("seed", range(5))
def test_only_the_call_that_failed_is_made_again(seed):
    chance, calls, steps = random.Random(seed), Counter(), ("first", "keep", "last", "spread")
    failures = {(chance.choice(steps), chance.randrange(300)) for _ in range(60)}
    results = {"keep": lambda n: n % 3, "spread": lambda n: [n, n]}

    def function(step):
        def call(n):
            calls[step, n] += 1
            if (step, n) in failures and (n % 2 or calls[step, n] == 1):
                raise ValueError(step)
            return results.get(step, int)(n)

        call.__name__ = step
        return call

    job = Job("j", on_failure=lambda failure: Retry() if failure.attempt == 1 else DeadLetter())
    numbers = job.source(unused_source(), id="in").map(function("first")).filter(function("keep"))
    numbers.map(function("last")).flat_map(function("spread")).sink(unused_sink(), id="out")
    outputs = run(job, {"in": range(300)})

    due, letters, out = Counter(), [], []
    for n in range(300):
        for step in steps:
            due[step, n] = 1 + ((step, n) in failures)
            if (step, n) in failures and n % 2:
                letters.append((step, n))
                break
            if step == "keep" and n % 3 == 0:
                break
        else:
            out += n, n
    assert calls == due and outputs["out"] == out
    named = [(letter["step"].split(":")[1], letter["payload"]) for letter in outputs.dead_letters]
    assert sorted(named) == sorted(letters)


def test_json_of_any_depth_is_checked_though_most_is_decoded_the_quick_way():
    deep, wide = (json.loads(text) for text in ("[" * 201 + "]" * 201, "[" + "[]," * 300 + "0]"))
    job = Job("j")
    job.source(Log("in", chunk_size=3).append([deep, wide, 1]), id="in").sink(Output("out"), id="o")
    job.run(on_bad_record="drop")
    assert Output("out").read() == [wide, 1]


def test_each_step_has_its_own_counts_and_a_failure_its_own_origin(streamlet):
    job = Job("j")
    numbers = job.source(Log("in", chunk_size=100).append(range(100)), id="in")
    numbers.filter(lambda n: n % 2).map(lambda n: 1 // (n - 51)).sink(Output("out"), id="out")
    job.run(on_bad_record="dead-letter")
    status = json.loads(streamlet.run("status", ".streamlet/j", "--json").stdout)
    counts = [step["counts"] for step in status["steps"]]
    moved = [(count["records_in"], count["records_out"]) for count in counts]
    assert moved == [(100, 100), (100, 50), (50, 49), (49, 49)]
    assert [count["dead_letters"] for count in counts] == [0, 0, 1, 0]
    [letter] = streamlet.dead_letters(".streamlet/j")
    assert letter["origin"]["position"] == "51"
