"""The stateless steps, the formats, and what an invalid job is told."""

import gzip
import sqlite3
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta

import msgspec
import pytest

from streamlet import (
    Bytes,
    Gzip,
    InvalidJob,
    Job,
    JobFailed,
    Json,
    Record,
    Session,
    Sliding,
    Text,
    Tumbling,
)
from streamlet.connector import Chunk, Source, Split, SplitReader
from tests.support.connectors import Log
from tests.support.faults import Scripted

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Click(msgspec.Struct):
    user: str


def test_chained_steps_keep_order():
    job, sink = Job("j"), Scripted()
    numbers = job.source(Log("in").append(range(1500)), id="in")
    numbers.map(lambda n: n * 2).filter(lambda n: n % 3).flat_map(lambda n: [n, -n]).sink(
        sink, id="out"
    )
    job.run()
    assert sink.delivered == [m for n in range(0, 3000, 2) if n % 3 for m in (n, -n)]


def test_branches_sources_and_unions():
    job, evens, both = Job("j"), Scripted(), Scripted()
    low = job.source(Log("low").append(range(10)), id="low")
    high = job.source(Log("high").append(range(100, 110)), id="high")
    low.filter(lambda n: n % 2 == 0).sink(evens, id="evens")
    low.union(high, low).sink(both, id="both")
    high.discard()
    job.run()
    assert evens.delivered == [0, 2, 4, 6, 8]
    assert sorted(both.delivered) == sorted([*range(10), *range(10), *range(100, 110)])


def test_print_writes_each_record(capsys):
    job = Job("j")
    job.source(Log("in", format=Json(Click)).append([Click("a"), Click("b")]), id="in").print()
    job.run()
    assert capsys.readouterr().out == "Click(user='a')\nClick(user='b')\n"


def test_a_finished_job_resumes_with_what_is_new():
    job, log, sink = Job("j"), Log("in").append([1, 2]), Scripted()
    job.source(log, id="in").sink(sink, id="out")
    job.run()
    log.append([3]).append([4], split="b")
    job.run()
    assert sorted(sink.delivered) == [1, 2, 3, 4]


def test_records_keep_their_place_when_a_neighbour_is_dropped():
    job, sink = Job("j"), Scripted()
    log = Log("in").append([*range(20), b"{", 21])
    job.source(log.records(), id="in").sink(sink, id="out")
    job.run(on_bad_record="drop")
    assert sink.delivered == [Record(n, None, "a", str(n), None, ()) for n in [*range(20), 21]]


def test_a_source_needs_no_details_and_may_hold_tombstones():
    class Reader(SplitReader):
        def read(self):
            return Chunk([b"1", None, b"2"], 3, ended=True)

    class Minimal(Source):
        format, position_type, finite = Json(), int, True

        def splits(self, listing):
            return [Split("only", 0)]

        def open(self, split, position):
            return Reader()

    job, sink = Job("j"), Scripted()
    job.source(Minimal(), id="in").sink(sink, id="out")
    job.run()
    job.run()
    assert sink.delivered == [1, None, 2]


def test_functions_run_on_the_thread_that_built_the_job():
    database = sqlite3.connect(":memory:")
    job, sink = Job("j"), Scripted()
    numbers = job.source(Log("in").append([1]), id="in")
    numbers.map(lambda n: database.execute("select ? + 1", [n]).fetchone()[0]).sink(sink, id="out")
    job.run()
    assert sink.delivered == [2]


def test_a_job_runs_from_another_thread():
    job, sink = Job("j"), Scripted()
    job.source(Log("in").append([1]), id="in").sink(sink, id="out")
    thread = threading.Thread(target=job.run)
    thread.start()
    thread.join()
    assert sink.delivered == [1]


def test_flat_map_refuses_to_split_a_string():
    job = Job("j")
    job.source(Log("in").append(["ab"]), id="in").flat_map(lambda text: text).discard()
    with pytest.raises(JobFailed, match="return a list, or use map"):
        job.run()


@pytest.mark.parametrize(
    ("format", "value"),
    [
        (Json(), {"a": [1]}),
        (Json(Click | None), Click("é")),
        (Text(), "é\n"),
        (Bytes(), b"\xff"),
        (Gzip(Json(Click)), Click("a")),
    ],
)
def test_formats_round_trip(format, value):
    assert format.decode(format.encode(value)) == value


def test_gzip_has_a_cap_on_unpacked_size():
    assert Gzip(Bytes(), max_bytes=10).decode(gzip.compress(bytes(10))) == bytes(10)
    with pytest.raises(ValueError, match="max_bytes"):
        Gzip(Bytes(), max_bytes=10).decode(gzip.compress(bytes(11)))


@dataclass
class Needy:
    count: int


def keyed(job, **source):
    return job.source(Log("in"), id="in", **source).key_by(str)


def timed(job):
    return keyed(job, event_time=float)


def nothing(*_):
    return None


async def awaitable(value):
    return value


INVALID = {
    "has no source": lambda job: None,
    "ends nowhere": lambda job: job.source(Log("in"), id="in").map(str),
    "add .process": keyed,
    "used twice": lambda job: job.source(Log("in"), id="x").sink(Scripted(), id="x"),
    "cannot be an id": lambda job: job.source(Log("in"), id="../up"),
    "needs a source": lambda job: job.source("clicks", id="in"),
    "needs a sink": lambda job: job.source(Log("in"), id="in").sink(print, id="out"),
    "is not a format": lambda job: job.source(Log("in", format=Click), id="in"),
    "needs a function": lambda job: job.source(Log("in"), id="in").map("name"),
    "only map_batch can": lambda job: job.source(Log("in"), id="in").map(awaitable),
    "same job": lambda job: job.source(Log("in"), id="in").union(
        Job("k").source(Log("in"), id="in")
    ),
    "max_delay must be a duration": lambda job: timed(job) and keyed(job, max_delay=timedelta(-1)),
    "but no event time": lambda job: job.source(Log("in"), id="in", max_delay=5).discard(),
    "has a window": lambda job: (
        keyed(job).window(Tumbling(1)).fold(nothing, state=int, id="s").discard()
    ),
    "has in_order": lambda job: (
        keyed(job).process(nothing, state=int, id="s", in_order=int).discard()
    ),
    "has on_timer": lambda job: (
        keyed(job).process(nothing, state=int, id="s", on_timer=nothing).discard()
    ),
    "pass merge=": lambda job: (
        timed(job).window(Session(1)).fold(nothing, state=int, id="s").discard()
    ),
    "needs Tumbling": lambda job: timed(job).window(60),
    "more than zero": lambda job: Tumbling(0),
    "would leave gaps": lambda job: Sliding(1, every=2),
    "cannot decode Counter": lambda job: (
        keyed(job).process(nothing, state=Counter[str], id="s").discard()
    ),
    "cannot make a fresh state": lambda job: (
        keyed(job).process(nothing, state=Needy, id="s").discard()
    ),
    "initial=lambda: 5": lambda job: (
        keyed(job).process(nothing, state=int, id="s", initial=5).discard()
    ),
    "where its type says dict": lambda job: (
        keyed(job)
        .process(nothing, state=dict[str, int], id="s", initial=lambda: defaultdict(int))
        .discard()
    ),
    "Json cannot decode": lambda job: Json(Log),
}


@pytest.mark.parametrize("message", INVALID)
def test_an_invalid_job_is_refused_before_anything_is_written(message, tmp_path):
    job = Job("j")
    with pytest.raises(InvalidJob, match=message):
        INVALID[message](job)
        job.run()
    assert not (tmp_path / ".streamlet").exists()
