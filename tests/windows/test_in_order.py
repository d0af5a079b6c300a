"""`process(in_order=...)`, and `ttl` in event time."""

from random import Random

import pytest

from streamlet import InvalidJob, Job, JobFailed, MapState, Retry, TransientError
from streamlet.testing import Harness, run
from tests.support.connectors import unused_source
from tests.windows.support import harness, job_of

DAY = 86400


def ordered(fn=lambda record, _: [record], *, max_delay=10, late=False, **options):
    options = {"state": int, "in_order": list[str | int], "id": "p", **options}
    return job_of(lambda keyed: keyed.process(fn, **options), max_delay=max_delay, late=late)


def test_a_record_behind_the_watermark_goes_to_late_or_else_to_the_dead_letters():
    inputs = {"in": [["k", 5], ["k", 20], ["k", 9], ["k", 10]]}
    in_order = [["k", 5], ["k", 10], ["k", 20]]
    assert run(ordered(late=True), inputs) == {"out": in_order, "late": [["k", 9]]}
    outputs = run(ordered(), inputs, restart_after=2)
    [letter] = outputs.dead_letters
    assert outputs["out"] == in_order
    assert (letter["payload"], letter["error"]["type"]) == (["k", 9], "LateRecord")


@pytest.mark.parametrize("spilling", [False, True])
def test_a_key_with_many_records_keeps_those_of_one_time_in_the_order_that_they_came(spilling):
    random = Random(0)
    records = [["k", random.randrange(30), number] for number in range(200)]
    with harness(ordered(max_delay=100), spilling=spilling) as h:
        h.send("in", *records[:150])
        h.restart(parallelism=2)
        h.send("in", *records[150:])
        h.advance(30)
        assert h.take("out") == sorted(records, key=lambda record: record[1])


@pytest.mark.parametrize("state", [int, MapState[int, int]])
def test_clear_leaves_the_records_that_wait(state):
    def forget(record, ctx):
        ctx.clear()
        yield record[1]

    assert run(ordered(forget, state=state), {"in": [["k", 2], ["k", 1]]})["out"] == [1, 2]


def test_a_record_that_fails_in_its_turn_reaches_the_handler_and_keeps_its_place():
    def fussy(record, ctx):
        if record[1] == 2:
            raise TransientError("not this one")
        yield record[1]

    job = ordered(fussy, on_failure=lambda f: Retry(record=[f.record[0], -f.record[1]]))
    assert run(job, {"in": [["k", 3], ["k", 2], ["k", 1]]})["out"] == [1, -2, 3]


def test_a_record_that_could_not_wait_in_state_is_a_bad_record():
    with Harness(ordered(), on_bad_record="dead-letter") as h:
        h.send("in", ["k", 2], ["k", 1, 0.5], ["k", 0])
        h.advance(3)
        assert h.take("out") == [["k", 0], ["k", 2]]
        assert [letter["payload"] for letter in h.dead_letters] == [["k", 1, 0.5]]


def test_a_deploy_without_in_order_is_refused_only_while_records_wait():
    with Harness(ordered()) as h:
        h.send("in", ["k", 1])
        with pytest.raises(JobFailed, match="records waiting, and no in_order any more"):
            h.restart(ordered(in_order=None))
        h.restart(ordered())
        h.advance(2)
        h.restart(ordered(in_order=None))
        h.send("in", ["k", 3])
        assert h.take("out") == [["k", 1], ["k", 3]]


@pytest.mark.parametrize("restart_after", [None, 2])
def test_an_old_record_is_remembered_for_a_ttl_from_the_watermark(restart_after):
    old, job = ["old", 0], job_of(lambda keyed: keyed.distinct(id="seen", ttl=DAY))
    inputs = [
        ["a", 2 * DAY],
        old,
        ["b", 2 * DAY + 1],
        old,
        ["c", 3 * DAY],
        old,
        ["d", 5 * DAY],
        old,
    ]
    kept = run(job, {"in": inputs}, restart_after=restart_after)["out"]
    assert [key for key, _ in kept] == ["a", "old", "b", "c", "d", "old"]


@pytest.mark.parametrize("restarts", [False, True])
def test_state_that_a_timer_makes_lasts_for_a_ttl_from_that_timer(restarts):
    def make(ctx):
        ctx.state = 7

    job = ordered(lambda _, ctx: ctx.timer(25), in_order=None, on_timer=make, ttl=10, max_delay=0)
    with Harness(job) as h:
        h.send("in", ["k", 0])
        h.advance(20)
        if restarts:
            h.restart()
        h.advance(35)
        assert h.state("p", "k") == 7
        h.advance(36)
        assert h.state("p", "k") is None


@pytest.mark.parametrize("flag", [True, False])
def test_a_flag_in_the_place_of_the_type_is_refused_with_the_fix(flag):
    keyed = Job("j").source(unused_source(), id="in", event_time=float).key_by(int)
    with pytest.raises(InvalidJob, match=r"test_in_order.py:\d+\) has in_order=.*pass their type"):
        keyed.process(lambda value, ctx: None, state=int, id="p", in_order=flag)
