"""What is refused when a join is built, and how one shows in the commands."""

import json
import re
from datetime import timedelta

import pytest

from streamlet import InvalidJob, Job, MapState, Session, Tumbling
from streamlet.testing import run
from tests.joins.support import Row, keyed
from tests.support.connectors import Log
from tests.watch.support import DIRECTORY, output_of, start, status_saying, write_job

THIS_LINE = rf"\({re.escape(__file__)}:\d+\)"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"how": "full"}, "pass one of inner, left, right, outer"),
        ({"how": ["left"]}, "pass one of inner"),
        ({"how": "left"}, "pass within= or window="),
        ({"how": "outer", "ttl": 5}, "pass within= or window="),
        ({"within": 1, "window": Tumbling(1)}, "keep one of"),
        ({"within": 0, "ttl": 1}, "keep one of"),
        ({"window": Session(1)}, "pass within="),
        ({"window": 60}, "needs a Tumbling or a Sliding window"),
        ({"within": (timedelta(seconds=-1), -2)}, "put the lower bound first"),
        ({"within": -1}, "zero or more"),
        ({"within": (0, None)}, "give seconds, a timedelta"),
        ({"within": (1, 2, 3)}, "give seconds, a timedelta"),
        ({"ttl": 0}, "more than zero"),
        ({"types": Row}, r"needs types=\(Left, Right\)"),
        ({"migrate": print}, r"needs migrate=\(for_left, for_right\)"),
        ({"migrate": (None, lambda: None)}, r"make it take \(old\)"),
    ],
)
def test_a_bad_argument_is_refused_with_its_line_and_the_fix(options, fix):
    left = keyed(Job("j"), "left")
    with pytest.raises(InvalidJob, match=f"{THIS_LINE}.*{fix}"):
        left.join(left, **{"types": (Row, Row), "id": "j", **options})


@pytest.mark.parametrize("method", ["join", "join_latest"])
def test_the_other_stream_must_be_keyed_and_of_the_same_job(method):
    left = keyed(Job("j"), "left")
    for other in (left.distinct(id="d"), keyed(Job("k"), "right"), None):
        with pytest.raises(InvalidJob, match=f"{THIS_LINE} needs a keyed stream of the same job"):
            getattr(left, method)(other, types=(Row, Row), id="j")


@pytest.mark.parametrize(
    ("method", "options"),
    [("join", {"within": 0}), ("join", {"window": Tumbling(1)}), ("join_latest", {})],
)
def test_a_bound_in_event_time_needs_it_on_both_sides(method, options):
    job = Job("j")
    join = getattr(keyed(job, "left"), method)
    join(keyed(job, "right", timed=False), types=(Row, Row), id="j", **options).discard()
    with pytest.raises(InvalidJob, match=f'{THIS_LINE}.*pass event_time= to source "right"'):
        run(job, {})


@pytest.mark.parametrize("method", ["join", "join_latest"])
@pytest.mark.parametrize("wrong", [Log, "Row", 5])
def test_a_type_that_cannot_be_stored_is_refused(method, wrong):
    job = Job("j")
    left = keyed(job, "left")
    with pytest.raises(InvalidJob, match=f"(?s){THIS_LINE}.*Struct"):
        getattr(left, method)(left, types=(Row, wrong), id="j").discard()
        run(job, {})


def test_a_fold_cannot_emit_a_map():
    with pytest.raises(InvalidJob, match=f"{THIS_LINE}.*use a dict"):
        keyed(Job("j"), "in").fold(lambda state, _: state, state=MapState[int, int], id="f")


JOB = """
numbers = job.source(Log("in", finite=False), id="in", event_time=float, max_delay=100)
keyed = numbers.key_by(lambda _: "k")
keyed.join(keyed, types=(int, int), id="forever").discard()
keyed.join(keyed, types=(int, int), ttl=5, id="a-while").discard()
keyed.join(keyed, types=(int, int), within=(0, 500), how="left", id="near").discard()
keyed.join(keyed, types=(int, int), window=Tumbling(5), how="outer", id="together").discard()
keyed.join_latest(keyed, types=(int, int), id="latest").discard()
keyed.distinct(id="first").of_type(int).discard()
keyed.fold(max, state=int, id="most").discard()
keyed.window(Tumbling(500)).top(2, by=abs, type=int, id="best").discard()
"""


def test_plan_shows_each_step_and_warns_of_the_join_that_only_grows(streamlet):
    shown = streamlet.run("plan", write_job(streamlet, JOB))
    for line in [
        'join "forever": inner join',
        'join "near": left join',
        'join "together": outer join in Tumbling(5)',
        'join_latest "latest"',
        'distinct "first"',
        "of_type:int",
        'fold "most"',
        'top "best": Tumbling(500)',
    ]:
        assert f"  {line}\n" in shown.stdout
    [warning] = shown.stderr.splitlines()
    assert re.fullmatch(r'warning: join "forever" \(.*job.py:\d+\) .*only grows: .*ttl=', warning)


def test_status_and_inspect_show_what_waits(streamlet):
    Log(streamlet.folder / "in").append([*range(70), 150])
    running = start(streamlet, JOB)
    status_saying(streamlet, *(rf"{id} +1 " for id in ("near", "latest", "first", "most", "best")))
    running.signal(15).wait(0)
    directory = streamlet.folder / DIRECTORY
    states = json.loads(output_of("inspect", directory, "--json", "--limit", "2"))["states"]
    entries = {state["name"]: state["entries"][0] for state in states}
    first = [["1970-01-01T00:00:00Z", 0], ["1970-01-01T00:00:01Z", 1]]
    assert entries["near"]["waiting"]["left"] == {"size": 71, "first": first}
    assert entries["near"]["waiting"]["right"]["size"] == 21
    assert entries["latest"]["state"] == {"time": "1970-01-01T00:00:49Z", "right": 49}
    assert (entries["first"]["state"], entries["most"]["state"]) == (True, 150)
    assert entries["best"]["state"][0]["value"] == [150, 69]
    text = output_of("inspect", directory, "--key", "k", "--step", "near")
    assert 'state "near": left join' in text and '"k" waiting: {"left": {"size": 71' in text
