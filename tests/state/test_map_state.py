"""`MapState`: an ordered mapping whose entries are stored one by one."""

import json
from datetime import UTC, date, datetime
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlet import InvalidJob, Job, JobFailed, MapState, Tumbling
from streamlet.testing import run
from tests.state.support import DIRECTORY, layers, rows_in, submit
from tests.support.connectors import unused_sink, unused_source
from tests.support.directories import letters

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TEXT = st.text("ab\0\xff", max_size=3)
KEYS = [
    (int, st.integers(-(2**70), 2**70) | st.integers(-300, 300)),
    (float, st.floats(allow_nan=False).map(lambda number: number + 0.0)),
    (str, TEXT),
    (bytes, TEXT.map(lambda text: text.encode("latin-1"))),
    (date, st.dates()),
    (datetime, st.datetimes(timezones=st.just(UTC)).map(lambda at: at.replace(fold=0))),
    (UUID, st.uuids()),
    (tuple[str, int], st.tuples(TEXT, st.integers(-1, 1))),
    (tuple[int, ...], st.lists(st.integers(-1, 1), max_size=3).map(tuple)),
]


def act(entries, action, key, other):
    """The same on a dict as on a MapState, and what it then sees."""
    if action == "set":
        entries[key] = [0]
    elif action == "append" and key in entries:
        entries[key].append(len(entries))
    elif action == "pop":
        return entries.pop(key, None)
    elif action == "clear":
        entries.clear()
    elif isinstance(entries, dict):
        return [(k, list(v)) for k, v in sorted(entries.items()) if key <= k < other]
    else:
        return [(k, list(v)) for k, v in entries.range(key, other)]
    return len(entries)


@given(st.sampled_from(KEYS), st.data())
def test_it_behaves_as_a_sorted_dict_through_a_restart(typed, data):
    kind, strategy = typed
    keys = st.sampled_from(data.draw(st.lists(strategy, min_size=1, max_size=6)))
    verbs = st.sampled_from(["set"] * 4 + ["append", "append", "pop", "range", "range", "clear"])
    calls = data.draw(
        st.lists(st.lists(st.tuples(verbs, keys, keys), max_size=5), min_size=1, max_size=6)
    )

    def call(index, ctx):
        yield [act(ctx.state, *action) for action in calls[index]], list(ctx.state)

    model = {}
    expected = [([act(model, *action) for action in actions], sorted(model)) for actions in calls]
    job = Job("j")
    keyed = job.source(unused_source(), id="in").key_by(lambda _: "k")
    keyed.process(call, state=MapState[kind, list[int]], id="p").sink(unused_sink(), id="out")
    restart_after = data.draw(st.integers(0, len(calls)))
    assert run(job, {"in": range(len(calls))}, restart_after=restart_after)["out"] == expected


def remember(number, ctx):
    if number >= 0:
        ctx.state[number] = f"value {number}"
    elif number == -1:
        yield len(ctx.state), sum(ctx.state), list(ctx.state.range(4998)), ctx.state.get(17)
    elif number == -2:
        for key in ctx.state:
            if key % 2:
                del ctx.state[key]
    else:
        ctx.clear()


ONE_KEY = {"key": lambda _: "k", "state": MapState[int, str]}


@pytest.mark.parametrize("memory", ["1GiB", "50KiB"])
def test_one_key_holds_more_than_memory_and_one_change_writes_one_entry(memory, streamlet):
    options = {**ONE_KEY, "running": {"state_memory": memory}}
    last = [(4998, "value 4998"), (4999, "value 4999")]
    assert submit([*range(5000), -1], remember, **options) == [
        (5000, sum(range(5000)), last, "value 17")
    ]

    submit([5000, 17], remember, **options)
    assert rows_in(layers()[-1]) == 2  # The new entry, and the key's count of them.
    [state] = json.loads(streamlet.run("inspect", DIRECTORY, "--json", "--limit", 1).stdout)[
        "states"
    ]
    assert (state["keys"], state["entries"][0]["state"]) == (
        1,
        {"size": 5001, "first": [[0, "value 0"]]},
    )

    assert submit([-2, -1], remember, **options)[0][:2] == (2501, sum(range(0, 5001, 2)))
    assert submit([-1, -3, -1], remember, **options)[1] == (0, 0, [], None)
    assert layers() == []


def test_keys_do_not_see_each_others_entries_and_ttl_drops_them():
    def note(number, ctx):
        ctx.state[number] = ""
        yield list(ctx.state)

    options = {"key": lambda n: "a" * (n % 2 + 1), "state": MapState[int, str], "timed": True}
    assert submit([1, 2, 3, 50], note, ttl=10, **options) == [[1], [2], [1, 3], [50]]
    assert submit([51], note, ttl=10, **options) == [[51]]


@pytest.mark.parametrize(("key", "value"), [(2, None), ("two", "value")])
def test_a_call_that_fails_changes_no_entry(key, value):
    def put(number, ctx):
        ctx.state[number] = "good"
        if number == 1:
            ctx.state[key] = value
        yield dict(ctx.state)

    outputs = submit([0, 1, 3], put, running={"on_bad_record": "dead-letter"}, **ONE_KEY)
    assert outputs == [{0: "good"}, {0: "good", 3: "good"}]
    assert [letter["payload"] for letter in letters(DIRECTORY)] == [1]


def test_it_can_be_emptied_and_refilled_as_a_queue_in_one_call():
    def take(number, ctx):
        ctx.state.update(dict.fromkeys(range(number, number + 5), ""))
        first = [ctx.state.popitem()[0] for _ in range(3)]
        ctx.state[0] = ""
        yield first, ctx.state.popitem()[0], list(ctx.state)

    assert submit([1, 9], take, **ONE_KEY) == [
        ([1, 2, 3], 0, [4, 5]),
        ([4, 5, 9], 0, [10, 11, 12, 13]),
    ]


def test_assigning_replaces_every_entry():
    def assign(number, ctx):
        ctx.state = {key + 1: value for key, value in ctx.state.items()} or {0: "first"}
        yield list(ctx.state.values()), list(ctx.state)

    assert submit([0, 0], assign, **ONE_KEY) == [(["first"], [0]), (["first"], [1])]


def test_it_cannot_be_used_after_its_call():
    kept = []
    with pytest.raises(JobFailed, match="lasts for one call"):
        submit([0, 0], lambda _, ctx: kept.append(ctx.state) or [0 in kept[0]], **ONE_KEY)


@pytest.mark.parametrize("kind", [MapState, MapState[bool, int], MapState[int | None, int]])
def test_keys_that_have_no_order_are_refused(kind):
    with pytest.raises(InvalidJob, match="keys that can be put in order"):
        submit([], remember, state=kind)


def test_a_window_cannot_have_one():
    job = Job("j")
    keyed = job.source(unused_source(), id="in", event_time=float).key_by(str)
    keyed.window(Tumbling(1)).fold(max, state=MapState[int, int], id="w").discard()
    with pytest.raises(InvalidJob, match="only process takes"):
        run(job, {})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (["x", 1], "'x' is no key of this MapState: Expected `int`"),
        ([7, "y"], "the entry 7 of the key 2 does not fit its MapState: Expected `int`"),
    ],
)
def test_an_entry_of_the_wrong_type_is_named(entry, message):
    with pytest.raises(JobFailed, match=message):
        submit(
            [entry], lambda pair, ctx: ctx.state.update([pair]), key=len, state=MapState[int, int]
        )
