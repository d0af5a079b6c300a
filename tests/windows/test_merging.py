"""What `merge` saves: sliding windows as panes, and folding before the exchange."""

import json
import signal
from operator import add

import pytest

from streamlet import Drop, Job, JobFailed, Sliding, Tumbling
from streamlet.testing import Harness, run
from tests.support.connectors import Log
from tests.support.directories import letters, positions
from tests.windows.support import job_of

SLIDING = Sliding(30, every=10)


def count(n, _):
    return n + 1


def folding(window, fn=count, **options):
    return job_of(
        lambda keyed: keyed.window(window).fold(fn, **{"state": int, "id": "w"} | options)
    )


def totals(results):
    return sorted((result.key, result.end.timestamp(), result.value) for result in results)


def test_a_record_is_folded_once_however_many_windows_hold_it():
    calls = []
    job = folding(SLIDING, lambda n, record: calls.append(record) or n + 1, merge=add)
    results = run(job, {"in": [["a", 1], ["a", 15]]})["out"]
    assert totals(results) == [("a", 10, 1), ("a", 20, 2), ("a", 30, 2), ("a", 40, 1)]
    assert len(calls) == 2


@pytest.mark.parametrize("later", [{}, {"allowed_lateness": 5}])
def test_stored_windows_and_panes_add_up_through_deploys(later):
    with Harness(folding(SLIDING)) as h:
        h.send("in", ["a", 1])
        h.restart(folding(SLIDING, merge=add), parallelism=2)
        h.send("in", ["a", 2])
        h.restart(folding(SLIDING, merge=add, **later), parallelism=1)
        h.send("in", ["a", 3], ["a", 11])
        h.advance(100)
        assert totals(h.take("out")) == [("a", 10, 3), ("a", 20, 4), ("a", 30, 4), ("a", 40, 1)]
        assert h.state("w", "a") is None


def test_a_window_has_the_parts_of_every_worker_when_it_fires():
    records = [[f"key {at % 7}", at] for at in range(300)]
    results = run(folding(SLIDING, merge=add), {"in": records}, parallelism=3)["out"]
    assert totals(results) == totals(run(folding(SLIDING), {"in": records})["out"])


def test_panes_are_not_lost_with_their_merge():
    with Harness(folding(SLIDING, merge=add)) as h:
        h.send("in", ["a", 1])
        with pytest.raises(JobFailed, match="stored as panes, and it has no merge= any more"):
            h.restart(folding(SLIDING))


@pytest.mark.parametrize("window", [SLIDING, Tumbling(30)], ids=repr)
def test_a_fresh_state_that_is_not_empty_counts_once(window):
    job = folding(window, merge=add, initial=lambda: 100)
    results = run(job, {"in": [["a", 1], ["a", 15], ["a", 16]]}, parallelism=2, restart_after=2)
    assert ("a", 30, 103) in totals(results["out"])


def test_a_merge_that_changes_its_arguments_leaves_other_windows_alone():
    def merge(times, more):
        times += more
        more.clear()
        return times

    job = folding(SLIDING, lambda times, r: [*times, r[1]], state=list[int], merge=merge)
    results = run(job, {"in": [["a", 1], ["a", 15]]})["out"]
    assert [value for *_, value in totals(results)] == [[1], [1, 15], [1, 15], [15]]


def refuse_to_merge(n, more):
    assert not n, "no merging"
    return 0


def test_a_result_that_is_given_up_leaves_no_pane_behind(in_tmp_path, streamlet):
    job = Job("j", on_failure=lambda failure: Drop())
    times = job.source(Log("in").append([1, 15, 25, 1000]), id="in", event_time=float)
    keyed = times.key_by(lambda at: at // 1000)
    keyed.window(SLIDING).fold(count, state=int, merge=refuse_to_merge, id="w").discard()
    job.run()
    shown = json.loads(streamlet.run("inspect", ".streamlet/j", "--json").stdout)
    assert shown["states"][0]["keys"] == 0


def test_a_merge_that_fails_between_workers_costs_no_record():
    job = folding(Tumbling(30), merge=refuse_to_merge)
    outputs = run(job, {"in": [["a", 1], ["a", 2], ["a", 3]]}, parallelism=2, restart_after=1)
    assert totals(outputs["out"]) == [("a", 30, 3)]


def test_floats_add_up_alike_at_any_parallelism():
    def total(**running):
        job = folding(Tumbling(30), lambda sum, record: sum + record[2], state=float, merge=add)
        records = [["a", 1, 1e16], ["a", 2, 1.0], ["a", 3, 1.0]]
        return totals(run(job, {"in": records}, **running)["out"])

    assert total(parallelism=2, restart_after=1) == total()


def test_records_folded_before_the_exchange_are_counted_and_panes_are_shown(in_tmp_path, streamlet):
    Log("in").append([1] * 50 + ["bad"] + [15] * 49)
    job = """
        from operator import add
        from streamlet import Job, Sliding
        from tests.support.connectors import Log, Output

        job = Job("j")
        log = Log("in", finite=False, chunk_size=100)
        keyed = job.source(log, id="in", event_time=lambda n: 1 if n == "bad" else n, max_delay=99)
        windows = keyed.key_by(lambda _: "k").window(Sliding(30, every=10))
        windows.fold(lambda n, at: n + at, state=int, merge=add, id="w").sink(Output("out"), id="o")
    """
    flags = "--parallelism", 2, "--on-bad-record", "dead-letter", "--checkpoint-interval", "0.1s"
    running = streamlet.start("submit", streamlet.write(job), *flags)
    running.wait_until(lambda: positions(".streamlet/j") == {"a": 100})
    running.signal(signal.SIGTERM).wait(0)
    steps = json.loads(streamlet.run("status", ".streamlet/j", "--json").stdout)["steps"]
    assert [steps[1]["counts"]["records_out"], steps[2]["counts"]["records_in"]] == [100, 100]
    [letter] = streamlet.dead_letters(".streamlet/j")
    assert (letter["step"], letter["payload"]) == ("w", "bad")
    shown = streamlet.run("inspect", ".streamlet/j", "--step", "w", "--key", "k", "--json").stdout
    panes = json.loads(shown)["states"][0]["entries"][0]["state"]
    assert [(p["start"][17:19], p["end"][17:19], p["value"]) for p in panes] == [
        ("00", "10", 50),
        ("10", "20", 49 * 15),
    ]


def test_a_record_that_fails_before_the_exchange_is_in_no_earlier_checkpoint(
    in_tmp_path, streamlet
):
    Log("in").append([10] * 1000).append([30] * 5000, split="slow")
    job = """
        import time
        from operator import add
        from streamlet import Job, Tumbling
        from tests.support.connectors import Log

        job = Job("j")
        log = job.source(Log("in", finite=False), id="in", event_time=lambda _: 0)
        keyed = log.key_by(lambda ms: time.sleep(ms / 1000))
        keyed.window(Tumbling(30)).fold(
            lambda n, ms: n + 1 // (ms - 10), state=int, merge=add, id="w"
        ).discard()
    """
    flags = "--parallelism", 2, "--on-bad-record", "dead-letter", "--checkpoint-interval", "0.05s"
    running = streamlet.start("submit", streamlet.write(job), *flags)
    seen = set()

    def has_checked_enough():
        stored, read = len(letters(".streamlet/j")), positions(".streamlet/j").get("a", 0)
        assert stored <= read  # Otherwise a crash now would store some of them twice.
        seen.add(stored)
        return len(seen) > 4

    running.wait_until(has_checked_enough)
    running.kill()


def test_a_few_panes_far_apart_are_merged_in_order_of_time():
    def add_time(times, record):
        return [*times, record[1]]

    def results(**merge):
        def fold(keyed):
            return keyed.window(Sliding(50, every=1)).fold(
                add_time, state=list[int], id="w", **merge
            )

        return totals(
            run(job_of(fold, max_delay=99), {"in": [["a", 70], ["a", 30], ["a", 1]]})["out"]
        )

    assert results(merge=add) == [(key, end, sorted(times)) for key, end, times in results()]
