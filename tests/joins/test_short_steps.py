"""`fold`, `distinct`, `top` and `of_type`."""

from operator import add

import pytest

from streamlet import Drop, InvalidJob, Job, Session, Tumbling
from streamlet.testing import Harness, run
from tests.support.connectors import unused_sink, unused_source


def job_of(step, **timing):
    job = Job("j")
    step(job.source(unused_source(), id="in", **timing)).sink(unused_sink(), id="out")
    return job


def by_parity(numbers):
    return numbers.key_by(lambda n: n % 2)


def test_fold_emits_a_state_that_later_records_do_not_change():
    def append(seen, n):
        seen.append(n)
        return seen

    job = job_of(lambda s: by_parity(s).fold(append, state=list[int], initial=lambda: [0], id="f"))
    outputs = run(job, {"in": [1, 2, 3, 5]}, restart_after=3, parallelism=2)
    assert sorted(outputs["out"]) == [(0, [0, 2]), (1, [0, 1]), (1, [0, 1, 3]), (1, [0, 1, 3, 5])]


def test_fold_takes_a_handler_a_ttl_and_a_migration():
    def folding(fn, **options):
        return job_of(lambda s: by_parity(s).fold(fn, ttl=60, id="f", **options))

    with Harness(folding(lambda s, n: s + 12 // n, state=int, on_failure=lambda _: Drop())) as h:
        h.send("in", 2, 0, 4)
        assert h.take("out") == [(0, 6), (0, 9)]
        h.restart(folding(lambda s, n: s + str(n), state=str, migrate=str))
        h.send("in", 2)
        h.wait(61)
        h.send("in", 4)
        assert h.take("out") == [(0, "92"), (0, "4")]


@pytest.mark.parametrize(("ttl", "kept"), [(None, [0, 1]), (10, [0, 1, 28])])
def test_distinct_keeps_each_keys_first_until_it_has_been_quiet_for_the_ttl(ttl, kept):
    job = job_of(lambda s: by_parity(s).distinct(ttl=ttl, id="d"), event_time=float)
    assert sorted(run(job, {"in": [0, 1, 8, 16, 28]}, restart_after=2)["out"]) == kept


@pytest.mark.parametrize("window", [Tumbling(100), Session(4)], ids=repr)
@pytest.mark.parametrize(
    ("with_ties", "kept"), [(False, ["ccc", "bb"]), (True, ["ccc", "bb", "dd", "ff"])]
)
def test_top_keeps_those_that_tie_for_last_only_if_asked(window, with_ties, kept):
    def top(words):
        windows = words.map(lambda word: word[1]).key_by(lambda _: None).window(window)
        return windows.top(2, by=len, with_ties=with_ties, type=str, id="t")

    words = [(0, "a"), (0, "z"), (0, "y"), (1, "bb"), (7, "ccc"), (7, "dd"), (7, "e"), (4, "ff")]
    job = job_of(top, event_time=lambda word: word[0], max_delay=9)
    [result] = run(job, {"in": words}, restart_after=4)["out"]
    assert [result.value[0], *sorted(result.value[1:])] == kept


def test_of_type_parts_the_outputs_of_one_function():
    job = Job("j")
    mixed = job.source(unused_source(), id="in").flat_map(lambda n: [n, str(n), n / 2])
    mixed.of_type(str).sink(unused_sink(), id="text")
    mixed.of_type(int | float).sink(unused_sink(), id="numbers")
    assert run(job, {"in": [1, 2]}) == {"text": ["1", "2"], "numbers": [1, 0.5, 2, 1.0]}


@pytest.mark.parametrize("wrong", [list[int], "int", add])
def test_of_type_needs_a_class(wrong):
    with pytest.raises(InvalidJob, match=r"of_type \(.*\.py:\d+\) needs a class"):
        job_of(lambda s: s.of_type(wrong))
