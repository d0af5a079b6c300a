"""What a join holds and frees, and how it meets failures and deploys."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from streamlet import DeadLetter, Job, JobFailed, Json, Retry, Sliding, Tumbling
from streamlet.testing import Harness, run
from tests.joins.support import Row, joining, keyed
from tests.state.support import Kept
from tests.support.connectors import Log, unused_sink
from tests.watch.support import output_of

A0, A3, A9 = Row("a", 0), Row("a", 3), Row("a", 9)


def test_a_pair_comes_at_once_and_a_lone_record_once_a_match_is_ruled_out():
    with Harness(joining(within=(0, 5), how="left")) as h:
        h.send("left", [A0, Row("b", 0)])
        h.send("right", [A3])
        assert h.take("pairs") == [(A0, A3)]
        assert h.state("j", "a") == ([A0], [A3])
        h.advance(5)
        assert h.take("pairs") == [] and h.state("j", "a") == ([A0], [])
        h.advance(5.000001)
        assert h.take("pairs") == [(Row("b", 0), None)]
        assert (h.state("j", "a"), h.timers("j", "a")) == (None, [])


def test_matched_records_do_not_pile_up_beside_one_that_waits_for_long():
    with Harness(joining(within=(0, 1000))) as h:
        h.send("left", [A0])
        h.send("right", [A3, A9])
        assert h.timers("j", "a") == [datetime.fromtimestamp(9, UTC)]
        h.advance(10)
        assert h.timers("j", "a") == [datetime.fromtimestamp(1000, UTC)]


def test_a_record_waits_to_its_last_instant_though_an_earlier_one_is_freed():
    with Harness(joining(within=(0, 6))) as h:
        h.send("left", [A0, A3])
        h.advance(9)
        h.send("right", [A9])
        assert h.take("pairs") == [(A3, A9)]


def test_each_of_a_hot_keys_records_remembers_its_match():
    with Harness(joining(within=5, how="left")) as h:
        h.send("left", [A0] * 70)
        h.send("right", [A3])
        h.advance(20)
        assert h.take("pairs") == [(A0, A3)] * 70


def test_one_duration_reaches_either_way():
    rights = [Row("a", at) for at in (7, 8, 12, 13)]
    outputs = run(joining(within=2, max_delay=9), {"left": [[Row("a", 10)]], "right": [rights]})
    assert [right.at for _, right in outputs["pairs"]] == [8, 12]


def test_a_late_record_that_nothing_reads_is_a_dead_letter():
    job = Job("j")
    keyed(job, "left").join(keyed(job, "right"), types=(Row, Row), within=1, id="j").discard()
    with Harness(job) as h:
        h.advance(1)
        h.send("right", [A0])
        [letter] = h.dead_letters
    assert (letter["step"], letter["payload"]["at"]) == ("j", 0) and "LateRecord" in str(letter)


def test_without_event_time_a_ttl_runs_on_the_clock():
    with Harness(joining(ttl=60, timed=False)) as h:
        h.send("left", [A0])
        h.wait(59)
        h.restart(parallelism=2)
        h.send("right", [A3])
        h.wait(2)
        h.send("right", [A9])
        assert h.take("pairs") == [(A0, A3)]
        h.wait(61)
        assert (h.state("j", "a"), h.timers("j", "a")) == (None, [])


def test_a_late_right_serves_the_lefts_that_are_to_come():
    with Harness(joining("join_latest")) as h:
        h.send("left", [A3, A9])
        h.advance(5)
        h.send("right", [Row("a", 2), Row("a", 1)])
        h.advance(10)
        assert h.take("pairs") == [(A3, None), (A9, Row("a", 2))]
        assert h.state("j", "a") == Row("a", 2) and h.take("late") == []


class Flat(msgspec.Struct):
    key: str
    at: int
    marks: int = 0


class Deep(msgspec.Struct):
    key: str
    at: int
    marks: list[int] = []


@pytest.mark.parametrize("method", ["join", "join_latest"])
@pytest.mark.parametrize(("row", "mark"), [(Flat, 1), (Deep, [1])])
def test_a_change_to_an_output_does_not_reach_the_record_that_waits(method, row, mark):
    def change(pair):
        pair[1].marks += mark
        return msgspec.to_builtins(pair[1].marks)

    job = Job("j")
    join = getattr(keyed(job, "left", row=row), method)
    join(keyed(job, "right", row=row), types=(row, row), id="j").map(change).sink(
        unused_sink(), id="marks"
    )
    with Harness(job) as h:
        h.send("left", [row("a", 0)])
        h.send("right", [row("a", 0)])
        h.send("left", [row("a", 1)], [row("a", 2)])
        h.advance(3)
        assert h.take("marks") == [mark] * 3


def test_the_pairs_of_one_batch_are_not_all_held_at_once():
    class Counted(Flat):
        def __copy__(self):
            ahead[0] += 1
            return self

    def take(_):
        ahead[:] = ahead[0] - 1, max(ahead)

    ahead, job = [0, 0], Job("j")
    left, right = (keyed(job, id, row=Counted, timed=False) for id in ("left", "right"))
    left.join(right, types=(Counted, Counted), id="j").filter(take).discard()
    with Harness(job) as h:
        h.send("left", [Counted("a", 0)] * 60)
        h.send("right", [Counted("a", 0)] * 600)
    assert 10_000 < ahead[1] < 12_000


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("join", {"within": (0, 70)}),
        ("join", {"window": Sliding(100, every=50)}),
        ("join", {"ttl": 70}),
        ("join_latest", {"ttl": 70}),
    ],
    ids=["within", "window", "ttl", "latest"],
)
def test_a_bounded_joins_state_is_flat_over_ten_times_the_input(method, options):
    def stored(seconds):
        """Keys and waiting records, as `inspect` counts them."""
        job, rows = Job("j"), [Row(key, at) for at in range(seconds) for key in ("hot", str(at))]
        left, right = (
            job.source(
                Log(f"{id}-{seconds}", format=Json(Row)).append(some),
                id=id,
                event_time=lambda row: row.at,
            ).key_by(lambda row: row.key)
            for id, some in (("left", rows), ("right", [row for row in rows if row.at % 4 == 3]))
        )
        getattr(left, method)(right, types=(Row, Row), id="j", **options).discard()
        job.run(checkpoints=f"{seconds}")
        text = output_of("inspect", seconds, "--step", "j", "--limit", "9999", "--json")
        [state] = json.loads(text)["states"]
        waiting = [side for entry in state["entries"] for side in entry.get("waiting", {}).values()]
        return state["keys"] + sum(side["size"] for side in waiting)

    assert 0 < stored(1000) <= stored(100)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize("memory", ["1GiB", "16KiB"])
def test_a_hot_key_frees_thousands_at_once_in_order_of_time(memory):
    job, sink = Job("j"), Kept()
    left, right = (
        job.source(Log(id, chunk_size=900).append(times), id=id, event_time=float, max_delay=3000)
        for id, times in (("left", [n * 7 % 2500 for n in range(2500)]), ("right", [1200, 9000]))
    )
    left.key_by(lambda _: "hot").join(
        right.key_by(lambda _: "hot"), types=(int, int), within=0, how="left", id="j"
    ).sink(sink, id="out")
    job.run(state_memory=memory)
    assert sink.delivered == [(1200, 1200), *((n, None) for n in range(2500) if n != 1200)]


@pytest.mark.parametrize("method", ["join", "join_latest"])
@pytest.mark.parametrize("mend", [False, True])
def test_a_record_that_is_not_of_its_type_reaches_the_handler(method, mend):
    def handle(failure):
        assert "the key 'a' would not load again" in str(failure.error)
        return Retry(record=A3) if mend else DeadLetter()

    job = Job("j")
    right = keyed(job, "right", row=Flat)
    options = {"within": 5, "how": "left"} if method == "join" else {}
    join = getattr(keyed(job, "left"), method)
    pairs = join(right, types=(Row, Row), id="j", on_failure=handle, **options)
    pairs.sink(unused_sink(), id="pairs")
    with Harness(job) as h:
        h.send("left", [A3] * 70)
        h.send("right", [Flat("a", 3)])
        h.advance(20)
        assert h.take("pairs") == [(A3, A3 if mend else None)] * 70
        assert len(h.dead_letters) == (not mend)


class Renamed(msgspec.Struct, frozen=True):
    key: str
    at: int
    number: int


def rename(old):
    return Renamed(old["key"], old["at"], old["id"])


@pytest.mark.parametrize("memory", ["1GiB", 1])
def test_each_side_is_migrated_when_it_no_longer_fits_and_only_then(memory):
    many = [Row("a", 0, id) for id in range(70)]
    with Harness(joining(within=5), state_memory=memory) as h:
        h.send("left", many, [A0])
        h.send("right", [Row("b", 0, 7)])
        with pytest.raises(JobFailed, match=r"no longer has left\.id, so it needs migrate="):
            h.restart(joining(within=5, types=(Renamed, Row), migrate=(None, rename)))
        h.restart(joining(within=5, types=(Renamed, Row), migrate=(rename, rename)))
        assert h.state("j", "b") == ([], [Row("b", 0, 7)])
        h.restart(joining(within=5, types=(Renamed, Renamed), migrate=(rename, rename)))
        assert h.state("j", "a") == ([Renamed("a", 0, id) for id in [*range(70), 0]], [])
        assert h.state("j", "b") == ([], [Renamed("b", 0, 7)])


def test_join_latest_migrates_its_newest_right_and_those_that_wait():
    class Text(msgspec.Struct, frozen=True):
        key: str
        at: int
        id: int | str = 0

    def migrate(old):
        return Row(old["key"], old["at"], int(old["id"]) + 10)

    with Harness(joining("join_latest", types=(Row, Text), max_delay=10)) as h:
        h.send("right", [Text("a", 1, "1"), Text("a", 5, 2)])
        h.send("left", [A3, A9])
        h.advance(2)
        h.restart(joining("join_latest", migrate=(lambda _: 1 / 0, migrate)))
        h.advance(10)
        assert h.take("pairs") == [(A3, Row("a", 1, 11)), (A9, Row("a", 5, 12))]


@pytest.mark.parametrize(("before", "after"), [(50, 5), (5, 8)])
def test_a_deploy_may_change_the_interval(before, after):
    with Harness(joining(within=before, how="left")) as h:
        h.send("left", [A0])
        h.restart(joining(within=after, how="left"))
        h.advance(after)
        assert h.take("pairs") == []
        h.advance(after + 1)
        assert h.take("pairs") == [(A0, None)]


def test_a_ttl_that_a_deploy_adds_frees_what_waits_already():
    with Harness(joining()) as h:
        h.send("left", [A0])
        h.restart(joining(ttl=5))
        assert h.timers("j", "a") == [datetime.fromtimestamp(5, UTC)]
        h.restart(joining(ttl=5, timed=False))
        assert h.timers("j", "a") == []


@pytest.mark.parametrize("changed", [{"how": "left"}, {"window": Tumbling(6)}])
def test_a_deploy_that_changes_how_or_the_window_is_refused(changed):
    refusal = r"it was inner join in Tumbling\(5\), and is now"
    with Harness(joining(window=Tumbling(5))) as h, pytest.raises(JobFailed, match=refusal):
        h.restart(joining(**{"window": Tumbling(5), **changed}))
