"""Early, corrected and top results, and a fold that forgets to return."""

import pytest

from streamlet import InvalidJob, JobFailed, Session, Tumbling, WindowResult
from streamlet.testing import Harness, run
from tests.windows.support import counting, job_of, plain


def test_only_windows_that_changed_give_an_early_result_and_only_by_the_clock():
    with Harness(counting(Tumbling(10), emit_every=60)) as h:
        h.send("in", ["k", 1], ["k", 2])
        h.wait(59)
        assert h.take("out") == []
        h.restart()
        h.wait(1)
        assert plain(h.take("out")) == [(0, 10, 2, True)]
        h.wait(600)
        assert h.take("out") == []
        h.send("in", ["k", 3], ["k", 10])
        assert plain(h.take("out")) == [(0, 10, 3, False)]
        h.wait(60)
        assert plain(h.take("out")) == [(10, 20, 1, True)]


def test_a_deploy_without_emit_every_gives_no_more_early_results():
    with Harness(counting(Tumbling(10), emit_every=60)) as h:
        h.send("in", ["k", 1])
        h.restart(counting(Tumbling(10)))
        h.wait(60)
        h.advance(10)
        assert plain(h.take("out")) == [(0, 10, 1, False)]


def test_each_record_within_the_allowed_lateness_gives_a_corrected_result():
    with Harness(counting(Tumbling(10), allowed_lateness=5, late=True)) as h:
        h.send("in", ["k", 1], ["k", 14], ["k", 2], ["k", 3], ["k", 15], ["k", 4])
        assert plain(h.take("out")) == [(0, 10, n, False) for n in (1, 2, 3)]
        assert h.take("late") == [["k", 4]]
        assert plain(h.state("w", "k")) == [(10, 20, 2, False)]


def test_a_deploy_that_allows_more_lateness_opens_no_closed_window_again():
    with Harness(counting(Tumbling(10), allowed_lateness=1, late=True)) as h:
        h.send("in", ["k", 1], ["k", 12])
        for _ in range(2):
            h.restart(counting(Tumbling(10), allowed_lateness=100, late=True))
        h.send("in", ["k", 13], ["k", 2], ["k", 50], ["k", 14])
        assert plain(h.take("out")) == [(0, 10, 1, False), (10, 20, 2, False), (10, 20, 3, False)]
        assert h.take("late") == [["k", 2]]


def test_the_end_of_a_job_fires_each_window_once():
    job = counting(Tumbling(10), allowed_lateness=100, emit_every=3600 * 24 * 365 * 99)
    results = run(job, {"in": [["k", 1], ["k", 12]]})["out"]
    assert plain(results) == [(0, 10, 1, False), (10, 20, 1, False)]


def test_a_late_record_that_joins_two_sessions_gives_one_result_for_both():
    with Harness(counting(Session(10), allowed_lateness=100)) as h:
        h.send("in", ["k", 0], ["k", 10], ["k", 50], ["k", 5])
        assert plain(h.take("out")) == [(0, 10, 1, False), (10, 20, 1, False), (0, 20, 3, False)]


def test_early_results_can_wait_in_the_state_of_a_later_step():
    def step(keyed):
        counts = keyed.window(Tumbling(10)).fold(
            lambda n, _: n + 1, state=int, id="w", emit_every=1
        )
        again = counts.key_by(lambda _: None).window(Tumbling(10))
        return again.top(1, by=lambda r: r.value, type=WindowResult[str, int], id="top")

    with Harness(job_of(step)) as h:
        h.send("in", ["k", 1])
        h.wait(1)
        h.restart()
        h.advance(10)
        assert [plain(result.value) for result in h.take("out")] == [[(0, 10, 1, True)]]


def test_top_keeps_the_first_of_equals_and_blames_the_record_that_has_no_order():
    job = job_of(lambda k: k.window(Tumbling(10)).top(3, by=lambda r: r[2], type=list, id="top"))
    records = [["k", at, rank] for at, rank in enumerate([None, 1, 5, 1, 1, 5, 0])]
    outputs = run(job, {"in": records}, on_bad_record="dead-letter")
    assert outputs["out"][0].value == [records[2], records[5], records[1]]
    assert [letter["payload"] for letter in outputs.dead_letters] == [records[0]]


def forgetful(times, record):
    times.append(record[1])


@pytest.mark.parametrize(
    "step",
    [
        lambda k: k.window(Tumbling(10)).fold(forgetful, state=list[int], id="w"),
        lambda k: k.fold(forgetful, state=list[int], id="w"),
        lambda k: k.window(Session(3)).fold(
            lambda times, r: [*times, r[1]], merge=list.extend, state=list[int], id="w"
        ),
    ],
    ids=["window", "running", "merge"],
)
def test_a_fold_that_forgets_to_return_fails_the_job_and_blames_no_record(step):
    inputs = {"in": [["k", 0], ["k", 4], ["k", 2]]}
    with pytest.raises(JobFailed, match=r"(?s)\bw\b.*returned None.*end it with `return`"):
        run(job_of(step, max_delay=10), inputs, on_bad_record="dead-letter")


def test_a_fold_may_return_none_where_its_state_allows_that():
    job = job_of(lambda k: k.window(Tumbling(10)).fold(lambda s, _: s, state=int | None, id="w"))
    assert plain(run(job, {"in": [["k", 1]]})["out"]) == [(0, 10, None, False)]


@pytest.mark.parametrize("option", [{"emit_every": 0}, {"allowed_lateness": -1}])
def test_a_duration_that_makes_no_sense_is_refused(option):
    with pytest.raises(InvalidJob, match=f"{next(iter(option))} must be a duration"):
        counting(Tumbling(10), **option)
