"""`process`: keys, state, timers and ttl."""

import enum
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import msgspec
import pytest

from streamlet import Drop, Job, JobFailed, Retry, Text, Tumbling
from streamlet.testing import run
from tests.support.connectors import unused_sink, unused_source


def processed(inputs, fn, *, key=lambda _: "k", timed=True, running=None, **options):
    job = Job("j")
    stream = job.source(unused_source(), id="in", event_time=float if timed else None)
    stream.key_by(key).process(fn, id="p", **options).sink(unused_sink(), id="out")
    return run(job, {"in": inputs}, **running or {})["out"]


def count(value, ctx):
    ctx.state += 1
    yield ctx.key, ctx.state


KEYS = [
    None, "", "é", b"1", "1", 1, -(2**70), 2**64, UUID(int=1), date(2020, 1, 1),
    datetime(2020, 1, 1, tzinfo=UTC), (), (1, ("a", None), date(2020, 1, 1)),
]  # fmt: skip


def test_every_kind_of_key_comes_back_from_a_checkpoint_with_its_type():
    def at_the_end(ctx):
        yield ctx.key, type(ctx.key), ctx.state

    def count_and_wait(value, ctx):
        ctx.state += 1
        ctx.timer(1000)

    results = processed(
        range(2 * len(KEYS)),
        count_and_wait,
        key=lambda n: KEYS[n % len(KEYS)],
        state=int,
        on_timer=at_the_end,
        running={"restart_after": len(KEYS), "parallelism": 3},
    )
    assert sorted(results, key=repr) == sorted(((key, type(key), 2) for key in KEYS), key=repr)


def test_one_instant_is_one_key_in_any_time_zone():
    def key(hours):
        return datetime(2020, 1, 1, tzinfo=UTC).astimezone(timezone(timedelta(hours=hours)))

    results = processed(range(5), count, key=key, state=int, running={"parallelism": 4})
    assert [seen for _, seen in results] == [1, 2, 3, 4, 5]


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize("key", [1.5, True, [1], (1, {}), Colour.RED, datetime(2020, 1, 1)])  # noqa: DTZ001
def test_any_other_key_is_a_bad_record(key):
    with pytest.raises(JobFailed, match=r'"key_by:1" failed on a record: .*cannot be a key'):
        processed([1], count, key=lambda _: key, state=int)


@pytest.mark.parametrize(("value", "problem"), [(2.5, "Expected `int`"), (object(), "unsupported")])
def test_state_that_would_not_load_fails_the_job(value, problem):
    def assign(_, ctx):
        ctx.state = value

    with pytest.raises(
        JobFailed, match=rf"\"p\" failed on a record: .*key 'k' would not load.*{problem}"
    ):
        processed([1], assign, state=int)


@pytest.mark.parametrize("result", [(1, 2), "text", 5, {"a": 1}])
def test_a_function_yields_or_returns_a_list_or_none(result):
    assert processed([1, 2], lambda n, ctx: [n, n] if n == 1 else None, state=int) == [1, 1]
    with pytest.raises(JobFailed, match="yield each output"):
        processed([1], lambda *_: result, state=int)


def test_a_call_that_raises_leaves_no_output_assignment_or_timer():
    def half_done(value, ctx):
        ctx.state += value
        ctx.timer(100 + value)
        yield ctx.state
        assert value != 2

    def fire(ctx):
        yield ctx.timestamp.timestamp()

    options = {"state": int, "on_timer": fire}
    assert processed([1, 2, 4], half_done, on_failure=lambda f: Drop(), **options) == [
        1,
        5,
        101,
        104,
    ]
    assert processed([1, 2], half_done, on_failure=lambda f: Retry(record=3), **options) == [
        1,
        4,
        101,
        103,
    ]


class Basket(msgspec.Struct):
    items: list[int] = []


def test_an_output_is_not_changed_by_later_changes_to_the_state():
    def collect(value, ctx):
        ctx.state.items.append(value)
        yield ctx.key, ctx.state.items

    results = processed([1, 2, 3], collect, state=Basket, timed=False, running={"restart_after": 2})
    assert results == [("k", [1]), ("k", [1, 2]), ("k", [1, 2, 3])]


def test_initial_and_optional_state():
    def swap(value, ctx):
        yield ctx.state
        ctx.state = value

    assert processed([1, 2], swap, state=int | None) == [None, 1]
    assert processed([1, 2], swap, state=int, initial=lambda: 7) == [7, 1]


def test_clear_drops_state_and_timers_and_a_timer_can_be_cancelled():
    def step(value, ctx):
        ctx.state += 1
        ctx.timer(value + 100)
        if value == 2:
            ctx.clear()
        if value == 4:
            ctx.cancel_timer(103)

    def fire(ctx):
        yield ctx.timestamp.timestamp(), ctx.state

    assert processed([1, 2, 3, 4], step, state=int, on_timer=fire) == [(104, 2)]


def test_a_timer_that_sets_itself_again_does_not_keep_a_finished_job_running():
    def tick(ctx):
        yield ctx.timestamp.timestamp()
        ctx.timer(ctx.timestamp + timedelta(seconds=10))

    def start(value, ctx):
        if value == 0:
            ctx.timer(10)

    assert processed([0, 35], start, state=int, on_timer=tick) == [10, 20, 30, 40]


@pytest.mark.parametrize("restart_after", [None, 1, 2, 3])
def test_ttl_counts_from_a_keys_last_record(restart_after):
    results = processed(
        [0, 8, 16, 27], count, state=int, ttl=10, running={"restart_after": restart_after}
    )
    assert [seen for _, seen in results] == [1, 2, 3, 1]


def windowed(inputs, *, read_late, **running):
    job = Job("j")
    stream = job.source(unused_source(), id="in", event_time=lambda time: time, max_delay=2)
    counts = (
        stream.key_by(lambda _: None)
        .window(Tumbling(10))
        .fold(lambda n, _: n + 1, state=int, id="w")
    )
    counts.map(lambda result: (result.start.timestamp(), result.value)).sink(
        unused_sink(), id="out"
    )
    if read_late:
        counts.late.sink(unused_sink(), id="late")
    return run(job, {"in": inputs}, **running)


@pytest.mark.parametrize("restart_after", [None, 4])
def test_a_late_record_goes_to_late_or_else_to_the_dead_letters(restart_after):
    inputs = [1, 11, 9, 12, 8]
    outputs = windowed(inputs, read_late=True, restart_after=restart_after)
    assert outputs == {"out": [(0, 2), (10, 2)], "late": [8]} and not outputs.dead_letters
    [letter] = windowed(inputs, read_late=False, restart_after=restart_after).dead_letters
    assert (letter["step"], letter["payload"], letter["error"]["type"]) == ("w", 8, "LateRecord")


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (4070908800, "in the future"),
        (1_700_000_000_000, "milliseconds"),
        ("noon", "aware datetime"),
    ],
)
def test_an_impossible_event_time_is_a_bad_record_and_closes_no_window(time, cause):
    outputs = windowed([1, time, 2], read_late=True, on_bad_record="dead-letter")
    assert outputs == {"out": [(0, 2)], "late": []}
    assert cause in outputs.dead_letters[0]["error"]["message"]


def test_a_naive_event_time_is_a_bad_record():
    job = Job("j")
    job.source(unused_source(Text()), id="in", event_time=datetime.fromisoformat).discard()
    with pytest.raises(JobFailed, match="naive datetime: give it a time zone"):
        run(job, {"in": ["2020-01-01T00:00"]})


def test_a_windows_result_falls_in_the_same_window_downstream():
    job = Job("j")
    stream = job.source(unused_source(), id="in", event_time=float).key_by(lambda n: n % 2)
    halves = stream.window(Tumbling(10)).fold(lambda n, _: n + 1, state=int, id="halves")
    totals = halves.key_by(lambda _: None).window(Tumbling(10))
    totals.fold(lambda n, half: n + half.value, state=int, id="totals").sink(
        unused_sink(), id="out"
    )
    results = run(job, {"in": range(25)}, parallelism=3)["out"]
    assert [(r.start.timestamp(), r.value) for r in results] == [(0, 10), (10, 10), (20, 5)]


def test_an_output_that_becomes_the_state_is_not_changed_with_it():
    def collect(value, ctx):
        if value == 1:
            fresh = [value]
            yield fresh
            ctx.state = fresh
        else:
            ctx.state.append(value)

    assert processed([1, 2], collect, state=list[int], timed=False) == [[1]]
