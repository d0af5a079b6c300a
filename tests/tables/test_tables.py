"""`stream.table`: every worker's copy, its checkpoints, and the wait for a new one."""

import json
import random
import signal
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from streamlet import BatchSink, InvalidJob, Job, JobFailed, Json, MapState, Tumbling
from streamlet.testing import Harness, run
from tests.state.support import DIRECTORY, Kept, layers, rows_in
from tests.support.connectors import Log, Output, unused_sink, unused_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Price(msgspec.Struct):
    item: str
    cents: int


class Sale(Price):
    until: int


def prices_of(job, source=None, id="prices", **options):
    changes = job.source(source or unused_source(Json(Price)), id=f"{id}-in")
    defaults = {"key": lambda p: p.item, "type": Price, "delete": lambda p: p.cents < 0}
    return changes.table(id=id, **defaults | options)


def snapshots(**options):
    """For each record, the whole table as the worker that owns that record sees it."""
    job = Job("j")
    prices = prices_of(job, **options)
    asks = job.source(unused_source(), id="in").key_by(int)
    asks.process(
        lambda _, ctx: [{item: price.cents for item, price in prices.items()}], state=int, id="p"
    ).sink(unused_sink(), id="out")
    return job


@pytest.mark.parametrize("seed", range(4))
def test_every_worker_has_the_whole_table_through_restarts_and_rescaling(seed):
    chance, expected = random.Random(seed), {}
    with Harness(snapshots(), parallelism=chance.randint(1, 4)) as h:
        for _ in range(5):
            changes = [Price(chance.choice("abcdefgh"), chance.randint(-4, 9)) for _ in range(12)]
            h.send("prices-in", *changes)
            expected |= {price.item: price.cents for price in changes}
            if chance.random() < 0.6:
                h.restart(snapshots(), parallelism=chance.randint(1, 4))
            h.send("in", *range(12))
            assert h.take("out") == [{k: n for k, n in expected.items() if n >= 0}] * 12


def test_workers_agree_on_a_key_that_two_splits_change():
    changes = {split: [Price(str(n % 9), ord(split) + n) for n in range(60)] for split in "abc"}
    outputs = run(snapshots(), {"prices-in": changes, "in": range(20)}, parallelism=3)["out"]
    assert len(outputs[0]) == 9 and outputs == [outputs[0]] * 20


@pytest.mark.parametrize("parallelism", [1, 3])
def test_it_is_gone_through_in_order_of_key_with_or_without_a_restart(parallelism):
    keys = [None, -3, 2, 10, "a", "b", ("a", None), ("a", 1)]
    job = Job("j")
    table = job.source(unused_source(), id="rows").table(key=keys.__getitem__, type=int, id="t")
    asks = job.source(unused_source(), id="in")
    looks = asks.map(lambda _: (list(table), list(table.values()), list(table.items())))
    looks.sink(unused_sink(), id="out")

    def look():
        h.send("in", 0)
        return h.take("out")

    def expected(*numbers):
        return [([keys[n] for n in numbers], list(numbers), [(keys[n], n) for n in numbers])]

    with Harness(job, parallelism=parallelism) as h:
        h.send("rows", 5, 3, 7, 1)
        assert look() == expected(1, 3, 5, 7)
        h.send("rows", 6, 0, 4, 2)
        assert look() == expected(*range(8))
        h.restart()
        assert look() == expected(*range(8))


def test_it_is_a_read_only_mapping():
    job = Job("j")
    prices, tea = prices_of(job), Price("tea", 3)

    def look(_):
        with pytest.raises(KeyError):
            prices["gone"]
        with pytest.raises(TypeError):
            prices["tea"] = tea
        found = prices["tea"], prices.get("tea"), prices.get("gone"), prices.get("gone", 0)
        return *found, "tea" in prices, len(prices), [*prices], [*prices.values()]

    job.source(unused_source(), id="in").map(look).sink(unused_sink(), id="out")
    outputs = run(job, {"prices-in": [tea, Price("gone", 1), Price("gone", -1)], "in": [0]})
    assert outputs["out"] == [(tea, tea, None, 0, True, 1, ["tea"], [tea])]


def test_threads_coroutines_and_sinks_read_it():
    job, written = Job("j"), []
    prices = prices_of(job, Log("prices", format=Json(Price)).append([Price("tea", 3)]))

    async def doubled(amounts):
        return [amount + prices["tea"].cents for amount in amounts]

    def write(amounts):
        written.extend(amount + prices["tea"].cents for amount in amounts)

    items = job.source(Log("in").append(["tea"] * 4), id="in")
    options = {"max_size": 1, "max_wait": 0}
    amounts = items.map_batch(lambda names: [prices[names[0]].cents], concurrency=4, **options)
    sink = BatchSink(lambda: nullcontext(write), **options)
    amounts.map_batch(doubled, **options).sink(sink, id="out")
    job.run()
    assert written == [9] * 4


def test_a_checkpoint_holds_one_copy_and_then_only_what_changed(streamlet):
    log = Log("prices").append([Price(str(n), n) for n in range(200)])
    Log("in").append(["7"])
    streamlet.write("""
        from streamlet import Job
        from tests.support.connectors import Log, Output

        job = Job("j")
        prices = job.source(Log("prices"), id="prices-in").table(
            key=lambda price: price["item"], type=dict[str, str | int], id="prices"
        )
        items = job.source(Log("in"), id="in").key_by(str)
        items.process(lambda item, ctx: [prices[item]["cents"]], state=int, id="p").sink(
            Output("out"), id="out"
        )
    """)
    assert 'table "prices"' in streamlet.run("plan", "job.py").stdout
    streamlet.run("submit", "job.py", "--parallelism", "2")
    log.append([Price("new", 1)])
    streamlet.run("submit", "job.py")
    assert [rows_in(files) for files in layers("prices")] == [200, 1]
    shown = streamlet.run("inspect", DIRECTORY, "--step", "prices", "--key", "7").stdout
    assert 'state "prices": table' in shown and '"7": {"item": "7", "cents": 7}' in shown

    streamlet.run("savepoint", DIRECTORY, "saved")
    Log("in").append(map(str, range(10)))
    streamlet.run("submit", "job.py", "--parallelism", "3", "--from", "saved", "--checkpoints", "b")
    assert sorted(Output("out").read()) == sorted([7, *range(10)])


def test_sources_wait_for_a_new_table_across_a_restart_and_status_says_so(streamlet):
    Log("prices").append(range(300))
    Log("in").append([0])
    Path("hold").touch()
    streamlet.write("""
        import os
        from streamlet import Job, TransientError
        from tests.support.connectors import Log, LogReader, Output

        class Reader(LogReader):
            def read(self):
                if self.position and os.path.exists("hold"):
                    raise TransientError("not yet")
                return super().read()

        class Slow(Log):
            def open(self, split, position):
                return Reader(self, split, position)

        job = Job("j")
        seen = job.source(Slow("prices", finite=False), id="s").table(key=int, type=int, id="seen")
        job.source(Log("in"), id="in").map(lambda _: len(seen)).sink(Output("out"), id="out")
    """)
    running = streamlet.start("submit", "job.py", "--checkpoint-interval", "50ms")

    def is_waiting():
        shown = streamlet.run("status", DIRECTORY, "--json", code=None).stdout
        status = json.loads(shown or "{}")
        holdup = 'table "seen" is new, and must catch up before the job reads "in"'
        return holdup in status.get("holdups", ()) and status["steps"][2]["counts"]["records_in"]

    running.wait_until(is_waiting)
    running.signal(signal.SIGTERM).wait(0)
    running = streamlet.start("submit", "job.py", "--checkpoint-interval", "1h")
    running.wait_for_log("not yet")
    Path("hold").unlink()
    assert running.wait_until(Output("out").read) == [300]


def test_time_stands_still_for_a_source_that_waits(streamlet):
    """With no split open it would else count as idle, and here follow the clock."""
    Log("keys").append(range(1000))
    Log("in").append([10, 11])
    streamlet.write("""
        import time
        from streamlet import Job, Tumbling
        from tests.support.connectors import Log, Output

        job = Job("j")
        # The table must take longer to load than `idle_after`.
        keys = job.source(Log("keys"), id="keys").map(lambda key: time.sleep(0.001) or key)
        keys.table(key=int, type=int, id="t")
        times = job.source(
            Log("in", finite=False), id="in", event_time=int, follow_clock=True, idle_after=0.1
        )
        counts = times.key_by(lambda _: 0).window(Tumbling(60))
        counts = counts.fold(lambda n, _: n + 1, state=int, id="w")
        counts.map(lambda result: result.value).union(counts.late).sink(Output("out"), id="out")
    """)
    assert streamlet.start("submit", "job.py").wait_until(Output("out").read) == [2]


def test_restart_after_leaves_a_table_whole():
    inputs = {"prices-in": [Price(item, 1) for item in "abcd"], "in": [0, 1]}
    assert run(snapshots(), inputs, restart_after=1)["out"] == [dict.fromkeys("abcd", 1)] * 2


def test_a_table_waits_for_another_that_is_read_on_the_way_to_it():
    job = Job("j")
    prices = prices_of(job)
    orders = job.source(unused_source(), id="orders").map(lambda item: prices[item].cents)
    totals = orders.table(key=int, type=int, id="totals")
    job.source(unused_source(), id="in").map(lambda _: sorted(totals)).sink(unused_sink(), id="out")
    inputs = {"prices-in": [Price("tea", n) for n in range(9)], "orders": ["tea"], "in": [0]}
    assert run(job, inputs, parallelism=2)["out"] == [[8]]


def test_a_quiet_table_holds_no_watermark_back():
    job = Job("j")
    known = job.source(unused_source(), id="k", event_time=int).table(key=int, type=int, id="known")
    times = job.source(unused_source(), id="in", event_time=int).filter(lambda at: at not in known)
    counts = times.key_by(lambda _: 0).window(Tumbling(10))
    counts = counts.fold(lambda n, _: n + 1, state=int, id="w")
    counts.map(lambda result: result.value).sink(unused_sink(), id="out")
    with Harness(job) as h:
        h.send("k", 2)
        h.send("in", 1, 2, 3, 25)
        assert h.take("out") == [2]


def test_a_record_that_fails_or_would_not_come_back_leaves_its_key_as_it_was():
    job = Job("j")
    kinds = {"sale": Sale("tea", 1, 0), "keyless": 5, "undecided": Price("tea", None)}
    changes = job.source(unused_source(), id="changes").map(lambda n: kinds.get(n, Price("tea", 3)))
    prices = changes.table(key=lambda p: p.item, type=Price, id="t", delete=lambda p: p.cents < 0)
    job.source(unused_source(), id="in").map(prices.get).sink(unused_sink(), id="out")
    inputs = {"changes": ["good", *kinds], "in": ["tea"]}
    outputs = run(job, inputs, parallelism=2, on_bad_record="dead-letter")
    assert outputs["out"] == [Price("tea", 3)] and len(outputs.dead_letters) == 3


def test_migrate_reaches_every_copy():
    class Old(msgspec.Struct):
        item: str
        euros: int

    old = Job("j")
    prices_of(old, unused_source(Json(Old)), type=Old, delete=None)
    with Harness(old) as h:
        h.send("prices-in", Old("tea", 3))
        with pytest.raises(JobFailed, match="needs migrate="):
            h.restart(snapshots())
        h.restart(snapshots(migrate=lambda p: Price(p["item"], 100 * p["euros"])), parallelism=2)
        h.send("in", *range(6))
        assert h.take("out") == [{"tea": 300}] * 6


def test_a_table_past_its_limit_points_to_join_latest_and_loses_nothing():
    job, sink = Job("j"), Kept()
    pages = job.source(Log("pages").append(range(70)), id="pages").map(lambda n: [n, "x" * 2**20])
    table = pages.map(tuple).table(key=lambda page: page[0], type=tuple[int, str], id="big")
    job.source(Log("in").append([0]), id="in").map(lambda _: len(table)).sink(sink, id="out")
    with pytest.raises(JobFailed, match=r'(?s)"big" has outgrown its limit of 64 MiB.*join_latest'):
        job.run(state_memory="1MiB", on_bad_record="drop")
    job.run(state_memory="128MiB")
    assert sink.delivered == [70]


def lookup(value, table):
    return value in table


def loop_through_a_closure(numbers):
    def is_new(n):
        return not is_known(n)

    def is_known(n):
        return any(n == key for key in seen)

    seen = numbers.filter(is_new).table(key=int, type=int, id="seen")


def loop_through_another_table(numbers):
    seen = numbers.filter(lambda n: n in other).table(key=int, type=int, id="seen")
    other = numbers.filter(partial(lookup, table=seen)).table(key=int, type=int, id="other")


@pytest.mark.parametrize("build", [loop_through_a_closure, loop_through_another_table])
def test_a_table_that_feeds_itself_is_refused_before_anything_is_read(build):
    job = Job("j")
    build(job.source(unused_source(), id="in"))
    with pytest.raises(InvalidJob, match=r'"seen" \(.*test_tables.py:\d+\) feeds itself.*process'):
        run(job, {})


def test_a_loop_that_no_name_shows_fails_the_job_and_drops_nothing():
    job, hidden = Job("j"), SimpleNamespace()
    numbers = job.source(unused_source(), id="in").filter(lambda n: n not in hidden.seen)
    hidden.seen = numbers.table(key=int, type=int, id="seen")
    with pytest.raises(JobFailed, match='table "seen" feeds itself'):
        run(job, {"in": [1]}, on_bad_record="drop")


def test_reading_outside_its_job_says_so():
    prices, other = prices_of(Job("j")), Job("other")
    other.source(unused_source(), id="in").map(prices.get).discard()
    with pytest.raises(JobFailed, match='table "prices" is of another job'):
        run(other, {"in": ["tea"]}, on_bad_record="drop")
    with pytest.raises(InvalidJob, match='table "prices" was read outside a running job'):
        prices.get("tea")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "item"}, "key needs a function"),
        ({"delete": lambda: True}, r"calls its function with \(value\)"),
        ({"type": Path}, "could not be restored"),
        ({"type": MapState[str, int]}, "needs the type of its records"),
    ],
)
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(InvalidJob, match=message):
        run(snapshots(**options), {})
