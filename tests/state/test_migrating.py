"""`migrate=`, `plan --checkpoints`, and going back after a deploy that never ran."""

import hashlib
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest

from streamlet import Job, JobFailed, MapState
from streamlet.connector import ConnectorError
from tests.state.support import DIRECTORY, Kept, count, submit
from tests.support.connectors import Log, Output
from tests.support.directories import positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Old(msgspec.Struct):
    count: int = 0


class Wider(Old):
    note: str = ""


class New(msgspec.Struct):
    total: int = 0


def old(_, ctx):
    ctx.state.count += 1
    yield ctx.state.count


def new(_, ctx):
    ctx.state.total += 1
    yield ctx.state.total


def rename(stored):
    return New(total=stored["count"] * 10)


@pytest.mark.parametrize("memory", ["1GiB", 0])
def test_each_value_is_migrated_once_whether_or_not_its_key_is_used(memory):
    submit([*range(100), 0], old, state=Old)
    with pytest.raises(JobFailed, match=r"no longer has state\.count, so it needs migrate="):
        submit([], new, state=New)
    options = {"state": New, "migrate": rename, "running": {"state_memory": memory}}
    assert submit([0], new, **options) == [21]
    assert submit([0, 99], new, **options) == [22, 11]
    assert submit([98], new, state=New) == [11]


@pytest.mark.parametrize(
    ("migrate", "problem"),
    [
        (lambda stored: New(1 // (stored["count"] - 2)), "ZeroDivisionError"),
        (lambda stored: stored["count"] == 2 or New(), "Expected `object`"),
    ],
)
def test_a_migrate_that_fails_names_the_key_and_leaves_the_old_job_its_state(migrate, problem):
    submit([1, 7, 7], old, state=Old)
    with pytest.raises(JobFailed, match=f'"n" for the key 7 could not be migrated: .*{problem}'):
        submit([], new, state=New, migrate=migrate)
    assert submit([1, 7], old, state=Old) == [2, 3]


def test_migrate_gets_one_form_whatever_else_the_value_holds():
    def keep(hours, ctx):
        ctx.state = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=hours))), Decimal("1.5")

    submit([0, 5], keep, state=tuple[datetime, Decimal] | None)
    options = {"state": str, "migrate": lambda stored: f"{stored[0]:%z} {stored[1]!r}"}
    assert submit([0, 5], lambda _, ctx: [ctx.state], **options) == ["+0000 '1.5'", "+0500 '1.5'"]


def test_a_dict_can_become_a_map_whose_entries_can_be_migrated_in_turn():
    def add(number, ctx):
        ctx.state[number] = ctx.state.get(0, number)
        yield dict(ctx.state)

    options = {"key": lambda _: "k"}
    submit([1, 2], add, state=dict[int, int], **options)
    assert submit([3], add, state=MapState[int, int], migrate=dict, **options) == [
        {1: 1, 2: 2, 3: 3}
    ]
    shown = submit(
        [0], lambda _, ctx: [dict(ctx.state)], state=MapState[int, str], migrate=str, **options
    )
    assert shown == [{1: "1", 2: "2", 3: "3"}]
    with pytest.raises(JobFailed, match="it was a MapState"):
        submit([], add, state=MapState[str, str], migrate=str, **options)


WINDOWS = """
    import sys
    from streamlet import Job, Session, Sliding
    from tests.support.connectors import Log, Output

    job = Job("j")
    log = Log("in", finite="new" in sys.argv)
    keyed = job.source(log, id="in", event_time=float).key_by(lambda _: "k")
    for id, window in [("slid", Sliding(20, every=10)), ("sessions", Session(5))]:
        if "new" in sys.argv:
            options = {"state": list[int], "migrate": lambda n: [n // ("broken" not in sys.argv)]}
            folded = keyed.window(window).fold(lambda ns, n: [*ns, n], id=id, merge=max, **options)
        else:
            folded = keyed.window(window).fold(int.__add__, state=int, id=id, merge=int.__add__)
        folded.map(lambda result: result.value).sink(Output(id), id=f"to-{id}")
    if "new" in sys.argv:
        keyed.process(lambda *_: None, state=int, id="added").discard()
"""


def contents(folder):
    return {
        file: hashlib.sha256(file.read_bytes()).digest()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def test_plan_says_what_a_submit_would_do_and_open_windows_are_migrated(streamlet):
    log = Log("in").append([1, 2])
    run = streamlet.start("submit", streamlet.write(WINDOWS), "--checkpoint-interval", "0.1s")
    run.wait_until(lambda: positions(DIRECTORY) == {"a": 2})
    streamlet.run("stop", DIRECTORY)
    run.wait(0)

    before, plan = contents(DIRECTORY), ("plan", "job.py", "--checkpoints", DIRECTORY, "--")
    assert '"slid" is kept' in streamlet.run(*plan).stdout
    said = streamlet.run(*plan, "new").stdout
    assert all(
        text in said for text in ['"in" is kept', '"slid" is migrated: ', '"added" starts afresh']
    )
    assert (
        "for the key 'k' could not be migrated"
        in streamlet.run(*plan, "new", "broken", code=1).stderr
    )
    refused = streamlet.run(
        "plan",
        streamlet.write(WINDOWS.replace("Session(5)", "Session(6)"), "other.py"),
        *plan[2:],
        code=1,
    )
    assert (
        '"sessions" is refused: it was Session(5)' in refused.stdout
        and "--drop-state sessions" in refused.stderr
    )
    assert (
        "holds no checkpoint"
        in streamlet.run("plan", "job.py", "--checkpoints", "typo", code=1).stderr
    )
    assert contents(DIRECTORY) == before and not Path("typo").exists()

    log.append([4])
    streamlet.run("submit", "job.py", "--parallelism", 2, "--", "new")
    assert (Output("slid").read(), Output("sessions").read()) == ([[3, 4]] * 2, [[3, 4]])


class Unreachable(Kept):
    def open(self, context):
        raise ConnectorError("the sink's password is wrong")


def deploy(*, state=Old, id="n", folder="in", migrate=None, more=False, **running):
    job = Job("j")
    keyed = job.source(Log(folder), id="in").key_by(int)
    keyed.process(old, state=state, id=id, migrate=migrate).sink(Unreachable(), id="out")
    if more:
        job.source(Log("more"), id="more").key_by(int).process(old, state=Old, id="added").discard()
    with pytest.raises(JobFailed, match="password"):
        job.run(**running)


@pytest.mark.parametrize(
    "change",
    [
        {"state": Wider},
        {"state": New, "migrate": rename},
        {"more": True},
        {"state": New, "drop_state": "n"},
        {"id": "renamed", "drop_state": "n"},
        {"folder": "other", "drop_state": "in"},
    ],
    ids=lambda change: "+".join(change),
)
def test_a_deploy_that_completed_no_checkpoint_can_be_rolled_back(change):
    submit([1], old, state=Old)
    for _ in range(4):  # More often than checkpoints are kept.
        deploy(**change)
    assert submit([1], old, state=Old) == [2]


def test_a_deploy_that_has_stored_a_new_field_cannot_be_rolled_back_in_silence():
    submit([1, 2], old, state=Old)
    submit([1], old, state=Wider)
    with pytest.raises(JobFailed, match=r"no longer has state\.note"):
        submit([], old, state=Old)


def test_a_result_of_the_wrong_type_is_told_from_an_error():
    submit([1], count, state=int)
    with pytest.raises(JobFailed, match="key 1 could not be migrated: the result does not fit"):
        submit([], count, state=str, migrate=float)
