"""Changing a job, or where and how wide it runs, without losing its state."""

import shutil
import signal
from pathlib import Path
from typing import Literal

import msgspec
import pytest

from streamlet import Job, JobFailed, Tumbling
from tests.support.connectors import Log, Output
from tests.support.directories import newest_checkpoint, positions
from tests.support.faults import Scripted

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DIRECTORY = ".streamlet/j"


class Old(msgspec.Struct):
    count: int = 0
    note: str = ""


class Added(Old):
    extra: int = 5


class Removed(msgspec.Struct):
    count: int = 0


class Retyped(msgspec.Struct):
    count: int = 0
    note: int = 0


def count_once_more(*, state=Old, id="n", folder="in", **options):
    def count(_, ctx):
        ctx.state.count += 1
        yield ctx.state.count

    job, sink = Job("j"), Scripted()
    stream = job.source(Log(folder).append([1]), id="in")
    stream.key_by(str).process(count, state=state, id=id).sink(sink, id="out")
    job.run(**options)
    return sink.delivered[-1]


def test_a_new_field_with_a_default_is_fine():
    count_once_more()
    assert count_once_more(state=Added) == 2


@pytest.mark.parametrize(
    ("change", "refusal", "drop"),
    [
        ({"id": "renamed"}, '"n": the job has no step with this id', "n"),
        ({"state": Removed}, "no longer has state.note", "n"),
        ({"state": Retyped}, "does not fit its new type", "n"),
        ({"folder": "other"}, "it read in, and now reads other", "in"),
    ],
)
def test_a_change_that_would_lose_state_is_refused_until_it_is_dropped(change, refusal, drop):
    count_once_more()
    with pytest.raises(JobFailed, match=f"(?s){refusal}.*--drop-state {drop}"):
        count_once_more(**change)
    count_once_more(**change, drop_state=[drop])
    assert count_once_more(**change, drop_state=[drop]) == (3 if drop == "n" else 4)


def test_drop_state_leaves_a_sound_restore_alone():
    count_once_more()
    assert count_once_more(drop_state=["n", "in"]) == 2


def test_a_window_that_fired_early_or_changed_is_refused():
    def run(size, values, **options):
        job = Job("j")
        stream = job.source(Log("in").append(values), id="in", event_time=float)
        stream.key_by(str).window(Tumbling(size)).fold(max, state=int, id="w").discard()
        job.run(**options)

    run(10, [])
    with pytest.raises(JobFailed, match=r"it was Tumbling\(10\), and is now Tumbling\(20\)"):
        run(20, [])
    run(10, [1])
    with pytest.raises(JobFailed, match='"w": it fired windows or timers early'):
        run(10, [2])
    run(10, [], drop_state=["w"])
    assert positions(DIRECTORY) == {"a": 2}


JOB = """
    import sys
    from streamlet import Job, Tumbling
    from streamlet.connector import Split
    from tests.support.connectors import Log, Output

    class Rewindable(Log):
        rewindable = True

        def splits(self, listing):
            for split in super().splits(listing):
                start = int(listing.start_at.timestamp()) if listing.start_at else 0
                yield Split(split.id, start, stop=split.stop)

    def count(value, ctx):
        ctx.state += 1
        yield [value, ctx.state]

    job = Job("j")
    log = Rewindable("in", finite="endless" not in sys.argv)
    keyed = job.source(log, id="in", event_time=float).key_by(lambda n: n % 10)
    keyed.process(count, state=int, id="n").sink(Output("out"), id="out")
    if "windows" in sys.argv:
        counts = keyed.window(Tumbling(1000)).fold(lambda n, _: n + 1, state=int, id="w")
        counts.map(lambda result: result.value).sink(Output("windows"), id="windows")
"""


def counted(values):
    return [[n, n // 10 + 1] for n in values]


def test_state_follows_its_keys_to_any_parallelism(streamlet):
    streamlet.write(JOB)
    for round, parallelism in enumerate([3, 1, 2]):
        Log("in").append(range(round * 20, round * 20 + 20))
        streamlet.run("submit", "job.py", "--parallelism", parallelism)
    assert sorted(Output("out").read()) == counted(range(60))


def test_a_stop_fires_no_window_and_a_drain_fires_them_all(streamlet):
    streamlet.write(JOB)
    for records, flags in [(10, []), (20, ["--drain"])]:
        Log("in").append(range(records - 10, records))
        job = streamlet.start("submit", "job.py", "--", "endless", "windows")
        job.wait_until(lambda: len(Output("out").read()) == records)  # noqa: B023
        assert "has stopped" in streamlet.run("stop", DIRECTORY, *flags).stdout
        job.wait(0)
        assert Output("windows").read() == [2] * 10 * len(flags)
    assert "is not running" in streamlet.run("stop", DIRECTORY).stdout
    assert "holds no checkpoint" in streamlet.run("stop", "elsewhere", code=1).stderr


def test_a_drain_that_comes_during_a_stop_says_that_it_fired_nothing(streamlet):
    held = """
    import glob, pathlib, time

    def hold(value):
        pathlib.Path("holding").touch()
        while not glob.glob(".streamlet/**/drain", recursive=True):
            time.sleep(0.01)

    job.source(Log("held", finite=False), id="held").map(hold).discard()
    """
    Log("in").append(range(10))
    Log("held").append([1])
    job = streamlet.start("submit", streamlet.write(JOB + held), "--", "endless", "windows")
    job.wait_until(Path("holding").exists)
    job.signal(signal.SIGTERM).wait_for_log("stopping")
    assert "fired no window" in streamlet.run("stop", DIRECTORY, "--drain", code=1).stderr
    job.wait(0)
    assert Output("windows").read() == []


def test_a_savepoint_of_a_running_job_is_fresh_self_contained_and_seeds_once(streamlet):
    log = Log("in").append(range(10))
    job = streamlet.start(
        "submit", streamlet.write(JOB), "--checkpoint-interval", "1h", "--", "endless"
    )
    job.wait_until(lambda: len(Output("out").read()) == 10)
    streamlet.run("savepoint", DIRECTORY, "saved")
    assert "already holds" in streamlet.run("savepoint", DIRECTORY, "saved", code=2).stderr
    job.kill()
    streamlet.run("savepoint", DIRECTORY, "another")
    shutil.rmtree(DIRECTORY)
    shutil.move("saved", "moved")

    for more in (range(10, 20), range(20, 30)):
        log.append(more)
        streamlet.run("submit", "job.py", "--from", "moved", "--parallelism", 2)
    assert sorted(Output("out").read()) == counted(range(30))
    for flags, message in [
        (["--from", "another"], "did not start from this savepoint"),
        (["--from", "nowhere"], "is not a savepoint"),
        (["--checkpoints", "moved"], "pass it as --from"),
    ]:
        assert message in streamlet.run("submit", "job.py", *flags, code=2).stderr


def test_every_checkpoint_that_is_kept_can_be_restored(streamlet):
    for _ in range(5):
        count_once_more()
    assert (
        "only 5, 4, 3"
        in streamlet.run("savepoint", DIRECTORY, "s", "--checkpoint", 1, code=2).stderr
    )
    for number in (3, 4, 5):
        streamlet.run("savepoint", DIRECTORY, f"s{number}", "--checkpoint", number)
        count = count_once_more(checkpoints=f"c{number}", from_savepoint=f"s{number}")
        assert count == len(Log("in").lines("a"))


def test_rewind_reads_a_source_again_under_a_new_job_id(streamlet):
    Log("in").append(range(10))
    streamlet.run("submit", streamlet.write(JOB))
    job_id = newest_checkpoint(DIRECTORY)["job_id"]
    for source, time, message in [
        ("typo", "1h", "pass one of in"),
        ("in", "2020-01-01", "needs a time zone"),
        ("in", "2999-01-01T00:00Z", "in the future"),
    ]:
        assert (
            message
            in streamlet.run("rewind", DIRECTORY, "--source", source, "--to", time, code=2).stderr
        )
    said = streamlet.run(
        "rewind", DIRECTORY, "--source", "in", "--to", "1970-01-01T00:00:08Z"
    ).stdout
    assert "written again" in said
    for _ in range(2):
        streamlet.run("submit", "job.py")
    assert Output("out").read()[10:] == [[8, 2], [9, 2]]
    assert newest_checkpoint(DIRECTORY)["job_id"] != job_id


def keep(value, state, *, on_timer=None, **options):
    def store(_, ctx):
        ctx.state = value
        if on_timer:
            ctx.timer(10)

    job = Job("j")
    keyed = job.source(Log("in").append([1]), id="in", event_time=float).key_by(str)
    keyed.process(store, state=state, initial=lambda: value, on_timer=on_timer, id="n").discard()
    job.run(**options)


def test_a_dict_cannot_become_a_struct_that_would_ignore_its_entries():
    keep({"total": 41}, dict[str, int])
    with pytest.raises(JobFailed, match=r"no longer has state\[\]"):
        keep(Old(), Old)


def test_a_value_that_its_type_no_longer_allows_is_refused_until_it_is_dropped():
    keep("old", Literal["old", "new"])
    with pytest.raises(JobFailed, match=r"(?s)does not fit.*--drop-state n"):
        keep("new", Literal["new"])
    keep("new", Literal["new"], drop_state=["n"])


def test_timers_are_not_lost_with_their_function(streamlet):
    Log("in").append([1])
    timed = JOB.replace("ctx.state += 1", "ctx.timer(99)").replace(
        "state=int,", "state=int, on_timer=print,"
    )
    job = streamlet.start("submit", streamlet.write(timed), "--", "endless")
    job.wait_until(Output("out").read)
    job.signal(signal.SIGTERM).wait(0)
    assert "no on_timer any more" in streamlet.run("submit", streamlet.write(JOB), code=1).stderr
