"""Event time on data as it arrives: many events to a record, fast clocks, and backfills."""

import json
import random
import signal
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from streamlet import InvalidJob, Job, JobFailed, JsonLines, Record, Retry, Tumbling
from streamlet.connector import Chunk, Source, Split, SplitReader
from streamlet.testing import run
from streamlet_files import FileSource
from tests.state.support import DIRECTORY, Kept
from tests.support.connectors import Log, Output, unused_sink, unused_source
from tests.support.directories import letters, newest_checkpoint, positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def count(stream, size=60, sink=None):
    counts = stream.key_by(lambda _: None).window(Tumbling(size))
    counts = counts.fold(lambda n, _: n + 1, state=int, id="w")
    counts.map(lambda r: (r.start.timestamp(), r.value)).sink(sink or unused_sink(), id="out")
    counts.late.sink(unused_sink(), id="late")


def unchanged(stream, **options):
    return stream.map_batch(list, **{"max_size": 7, "max_wait": 0.05, **options})


@pytest.mark.parametrize("payload", [b'{"at":10}\n{"at":70}\n', b'{"at":10}{"at":70}'])
def test_each_event_of_a_record_is_in_its_own_window(payload):
    job = Job("j")
    events = job.source(unused_source(JsonLines()), id="in").flat_map(list)
    count(events.event_time(lambda event: event["at"]))
    assert run(job, {"in": [payload]})["out"] == [(0, 1), (60, 1)]


@pytest.mark.parametrize("seed", range(12))
def test_watermarks_stay_per_split_through_stateless_steps_and_restarts(seed):
    """Each split is in order, and they are up to an hour apart, so nothing may be late."""
    chance, job = random.Random(seed), Job("j")
    stream = job.source(unused_source(), id="in").flat_map(list).filter(lambda at: at % 7)
    if seed % 2:
        stream = unchanged(stream, max_wait=chance.choice([0, 0.5]), concurrency=2)
    count(stream.map(str).event_time(int))
    inputs = {}
    for split in "abc":
        start = chance.randrange(3600)
        times = iter(sorted(chance.sample(range(start, start + 900), 80)))
        inputs[split] = [[next(times) for _ in range(chance.randrange(5))] for _ in range(20)]
    outputs = run(job, {"in": inputs}, parallelism=1 + seed % 4, restart_after=chance.randrange(20))
    kept = [at for records in inputs.values() for record in records for at in record if at % 7]
    assert outputs["out"] == sorted(Counter(at // 60 * 60 for at in kept).items())
    assert outputs["late"] == []


@pytest.mark.parametrize("restart_after", [None, 2])
def test_time_moves_as_it_does_on_the_source(restart_after):
    job = Job("j")
    count(unchanged(job.source(unused_source(), id="in"), max_wait=0).event_time(int, max_delay=5))
    outputs = run(job, {"in": [10, 64, 20, 65, 30]}, restart_after=restart_after)
    assert (outputs["out"], outputs["late"]) == ([(0, 2), (60, 2)], [30])


def test_a_checkpoint_has_the_time_of_records_that_were_still_in_a_call():
    job = Job("j")
    times = job.source(Log("in").append([10, 70], "a").append([30], "b"), id="in")
    unchanged(times, max_wait=60).event_time(int).discard()
    job.run()
    splits = newest_checkpoint(DIRECTORY)["steps"]["in"]["splits"]
    assert {id: split["watermark"] / 10**6 for id, split in splits.items()} == {"a": 70, "b": 30}


def start(streamlet, steps, *flags):
    streamlet.write(f"""
        import os, time
        from streamlet import Job, Tumbling
        from tests.support.connectors import Log, Output

        def hold(values):
            while os.path.exists("hold"):
                open("holding", "w").close()
                time.sleep(0.01)
            return values

        job = Job("j")
        times = job.source(Log("in", finite=False), id="in"){steps}
        counts = times.key_by(lambda _: 0).window(Tumbling(10)).fold(
            lambda n, _: n + 1, state=int, id="w"
        )
        counts.map(lambda r: [r.start.timestamp(), r.value]).sink(Output("out"), id="out")
    """)
    return streamlet.start("submit", "job.py", "--checkpoint-interval", "50ms", *flags)


def test_a_busy_split_whose_records_are_all_filtered_out_stops_holding_time(streamlet):
    log = Log("in").append([1, 25], "kept").append([-1], "noise")
    running = start(streamlet, ".filter(lambda at: at > 0).event_time(int, idle_after=0.5)")
    running.wait_until(lambda: log.append([-1], "noise") and Output("out").read() == [[0, 1]])


class Ticking(Source, SplitReader):
    """A record at every read, and always caught up. It is its own reader, of one split."""

    position_type, format, finite, pause_s = int, JsonLines(), True, 0.01

    def __init__(self, times):
        self.times = times

    def splits(self, listing):
        return [Split("a", 0)]

    def open(self, split, position):
        return self

    def read(self):
        return Chunk([b"%d" % self.times.pop(0)], 0, caught_up=True, stopped=not self.times)


def test_a_split_whose_records_wait_in_a_slow_call_is_not_idle():
    def slow(values):
        time.sleep(0.6 if values == [[1]] else 0)
        return values

    job, sink = Job("j"), Kept()
    behind = job.source(Ticking([1] + [2] * 8), id="behind")
    behind = behind.map_batch(slow, max_size=1, max_wait=0, concurrency=16).flat_map(list)
    ahead = job.source(Ticking([1000] * 9), id="ahead").flat_map(list).event_time(int)
    count(ahead.union(behind.event_time(int, idle_after=0.3)), sink=sink)
    job.run()
    assert sink.delivered == [(0, 9), (960, 9)]


@pytest.mark.parametrize("restart_after", [None, 1])
def test_a_record_from_a_fast_clock_makes_no_other_late(restart_after):
    job, now = Job("j"), time.time()
    count(job.source(unused_source(), id="in", event_time=float, max_delay=5), size=1)
    outputs = run(job, {"in": [now + 7200] + [now] * 10}, restart_after=restart_after)
    assert outputs["out"] == [(now // 1, 10), ((now + 7200) // 1, 1)]


def test_a_fast_clock_makes_no_backlog_late_and_moves_time_once_that_is_read(streamlet):
    now = time.time() // 10 * 10
    Log("in").append([now + 7200] + [now - 3600] * 3000)
    # Slowly, or the backlog would be read before any watermark had come back from the coordinator.
    steps = ".map(lambda at: time.sleep(0.0003) or at).event_time(float)"
    running = start(streamlet, steps, "--http", "0")
    assert running.wait_until(Output("out").read) == [[now - 3600, 3000]]
    running.wait_until(lambda: positions(DIRECTORY) == {"a": 3001})
    running.signal(signal.SIGTERM).wait(0)
    split = newest_checkpoint(DIRECTORY)["steps"]["in"]["splits"]["a"]
    assert now <= split["watermark"] / 10**6 <= time.time() and not letters(DIRECTORY)
    status = json.loads(streamlet.run("status", DIRECTORY, "--json").stdout)
    assert [step["counts"]["ahead"] for step in status["steps"][:3]] == [0, 0, 1]
    assert " ahead" in streamlet.run("status", DIRECTORY).stdout


def test_arrival_is_the_sources_time_which_never_steps_back_or_else_the_clock():
    job = Job("j")
    count(job.source(unused_source(), id="in", event_time="arrival"))
    times = [datetime.fromtimestamp(at, UTC) for at in (10, 60, 59.9, 130)] + [None]
    outputs = run(job, {"in": [Record("x", None, "", None, at, ()) for at in times]})
    assert outputs["out"][:3] == [(0, 1), (60, 2), (120, 1)] and not outputs["late"]
    assert outputs["out"][3][0] == pytest.approx(time.time(), abs=120)


@pytest.mark.parametrize("with_records", [False, True])
def test_a_tombstone_is_named_with_its_fix(with_records):
    job, source = Job("j"), unused_source()
    if with_records:
        count(job.source(source.records(), id="in", event_time=lambda record: record.value["at"]))
    else:
        count(job.source(source, id="in", event_time=lambda value: value["at"]))
    with pytest.raises(JobFailed, match=r"tombstone.*filter those out before \.event_time"):
        run(job, {"in": [{"at": 1}, None]})


def test_a_record_with_no_time_reaches_the_steps_handler_with_its_origin():
    job = Job("j")
    count(unchanged(job.source(unused_source(), id="in").flat_map(list)).event_time(float))
    outputs = run(job, {"in": [[1], [2, "x", 3]]}, on_bad_record="dead-letter")
    [letter] = outputs.dead_letters
    assert (letter["step"], letter["payload"]) == ("event_time:1", "x")
    assert letter["origin"]["position"] == "1" and outputs["out"] == [(0, 3)]


def source(job, id="in", **options):
    return job.source(unused_source(), id=id, **options)


def two_branches(job):
    stream = source(job)
    stream.event_time(float).discard()
    return stream


MISPLACED = {
    "before any union": lambda job: source(job).union(source(job, "b")).map(int).event_time(int),
    "union or key_by": lambda job: (
        source(job).key_by(str).process(lambda v, ctx: [v], state=int, id="p").event_time(int)
    ),
    "a second time": lambda job: source(job, event_time=int).map(int).event_time(int),
    "once for each source": lambda job: source(job).event_time(int).map(int).event_time(int),
    "before the stream branches": lambda job: two_branches(job).event_time(int),
    "pass them to event_time": lambda job: source(job, max_delay=5).event_time(int),
    'pass event_time="arrival" to job.source': lambda job: source(job).event_time("arrival"),
    r"write lambda value: value\['at'\]": lambda job: source(job, event_time="at"),
    r"from after the \.event_time": lambda job: (count(two_branches(job)), run(job, {})),
}


@pytest.mark.parametrize("fix", MISPLACED)
def test_a_misplaced_event_time_is_refused_with_its_line_and_the_fix(fix):
    with pytest.raises(InvalidJob, match=rf"test_event_time.py:\d+\).*{fix}"):
        MISPLACED[fix](Job("j"))


@pytest.mark.parametrize("in_order", [True, False])
def test_files_that_wait_hold_time_only_where_they_begin(tmp_path, in_order):
    (tmp_path / "in").mkdir()
    firsts = [0, 1000, 2000, 3000] if in_order else [3000, 1000, 2000, 0]
    for name, first in enumerate(firsts):
        lines = ["{", "[-1]", *(f"[{at}]" for at in range(first, first + 1000))]
        (tmp_path / f"in/{name}.jsonl").write_text("\n".join(lines[1:] if name else lines))
    (tmp_path / "in/9-empty.jsonl").touch()
    job, results, read = Job("j"), Kept(), []

    def note(at):
        read.append(at)
        if in_order and at % 1000 == 999 and not results.delivered:
            time.sleep(0.05)
        return at

    times = job.source(FileSource("in", format=JsonLines()), id="in").flat_map(list)
    times = times.flat_map(list).filter(lambda at: at >= 0).event_time(int).map(note)
    counts = times.key_by(lambda _: 0).window(Tumbling(100))
    counts.fold(lambda n, _: n + 1, state=int, id="w").map(lambda r: (r.value, len(read))).sink(
        results, id="out"
    )
    job.run(on_bad_record="dead-letter")
    assert read == [at for first in firsts for at in range(first, first + 1000)]
    assert [value for value, _ in results.delivered] == [100] * 40
    assert (results.delivered[0][1] <= 3000) == in_order
    assert len(letters(DIRECTORY)) == 1


def test_a_waiting_files_first_record_is_on_time_though_it_needs_mending(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0.jsonl").write_text("\n".join(map(str, range(300))))
    (tmp_path / "in/1.jsonl").write_text("fifty\n1000")
    results = Kept()

    def slowly(at):
        time.sleep(0.05 * (at % 100 == 99))  # Time moves on before the second file is opened.
        return at

    job = Job("j", on_failure=lambda failure: Retry(record=b"50"))
    times = job.source(FileSource("in"), id="in", event_time=int).map(slowly)
    counts = times.key_by(lambda _: 0).window(Tumbling(100))
    counts.fold(lambda n, _: n + 1, state=int, id="w").map(lambda r: r.value).sink(results, id="o")
    job.run()
    assert results.delivered == [101, 100, 100, 1]
