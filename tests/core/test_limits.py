"""What a sink may hold, and reads that are slow or hang."""

import threading
import time
from collections import deque
from dataclasses import dataclass

import pytest

from streamlet import Job, JobFailed, Tumbling
from streamlet.connector import Sink, Writer
from tests.support.connectors import Log, LogReader, Output
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MIB = 2**20


class Paced(Sink, Writer):
    """Delivers a record each `every_s`, in order, and none sooner than `latency_s`."""

    def __init__(self, every_s=0.0, latency_s=0.0):
        self.every_s, self.latency_s = every_s, latency_s
        self.held, self.delivered, self.most_held = deque(), [], 0
        self._due_at = 0.0

    def open(self, context):
        return self

    def write(self, records, receipt):
        for record in records:
            self._due_at = max(self._due_at + self.every_s, time.monotonic() + self.latency_s)
            self.held.append((self._due_at, record, receipt))
        self.most_held = max(self.most_held, len(self.held))

    def poll(self):
        while self.held and self.held[0][0] <= time.monotonic():
            _, record, receipt = self.held.popleft()
            self.delivered.append(record)
            receipt.delivered()


def copy(values, sink, **options):
    job = Job("j")
    job.source(Log("in", chunk_size=5000).append(values), id="in").sink(sink, id="out")
    job.run(max_restarts=0, **options)


@pytest.mark.slow
def test_checkpoints_complete_behind_a_slow_sink():
    sink = Paced(every_s=0.005)
    copy(range(1200), sink, checkpoint_interval=0.5, checkpoint_timeout=4)
    assert sink.delivered == list(range(1200))


def test_a_sink_that_is_far_away_but_not_slow_is_given_plenty():
    sink = Paced(latency_s=0.1)
    copy(range(60_000), sink)
    assert 5000 < sink.most_held <= 20_000


@pytest.mark.slow
def test_a_sink_that_turns_slow_at_once_costs_one_restart(caplog):
    class Turning(Paced):
        def open(self, context):
            self.held, self._due_at = deque(), 0.0
            return self

        def write(self, records, receipt):
            self.every_s = 0.004 if records[0] >= 3000 else 0.0
            super().write(records, receipt)

    job, sink = Job("j"), Turning()
    job.source(Log("in", chunk_size=5000).append(range(4500)), id="in").sink(sink, id="out")
    job.run(checkpoint_interval=1, checkpoint_timeout=3, max_restarts=1)
    assert set(sink.delivered) == set(range(4500)) and "did not complete" in caplog.text


@pytest.mark.parametrize(
    ("count", "text"), [(20_000, "x"), (1000, "x" * 200_000)], ids=["many", "large"]
)
def test_a_writer_that_waits_for_a_full_buffer_does_not_wait_for_a_checkpoint(count, text):
    class Gathering(Paced):
        def poll(self):
            if len(self.held) >= 3000:
                self.flush()

        flush = Paced.poll

    job, sink = Job("j"), Gathering()
    job.source(Log("in").append(range(count)), id="in").map(lambda n: (n, text)).sink(
        sink, id="out"
    )
    job.run(checkpoint_interval="1h", checkpoint_timeout=20, max_restarts=0)
    assert [n for n, _ in sink.delivered] == list(range(count))


@dataclass
class Page:
    text: str


class Blob:
    def __init__(self, text):
        self.text = text


def from_a_map(stream):
    return stream.map(lambda n: Blob("x" * 100_000))


def from_windows(stream):
    windows = stream.key_by(lambda n: n).window(Tumbling(60))
    return windows.fold(lambda *_: LARGE, state=str, id="w")


def from_timers(stream):
    keyed = stream.key_by(lambda n: n)
    return keyed.process(
        lambda n, ctx: ctx.timer(1), state=int, on_timer=lambda ctx: [Page(LARGE)], id="p"
    )


LARGE = "x" * 100_000


@pytest.mark.parametrize("inflate", [from_a_map, from_windows, from_timers])
@pytest.mark.slow
def test_large_values_from_small_records_count_towards_the_limit(inflate):
    class Stalling(Paced):
        def poll(self):
            if len(self.delivered) < 1000:  # Enough to be trusted with 2,000 records.
                super().poll()

    job, sink = Job("j"), Stalling()
    stream = job.source(Log("in").append(range(3000)), id="in", event_time=lambda n: 0)
    inflate(stream).sink(sink, id="out")
    with pytest.raises(JobFailed, match="records pending"):
        job.run(checkpoint_interval=1, checkpoint_timeout=3, max_restarts=0)
    assert 100 < sink.most_held <= 36 * MIB / len(LARGE)


def test_a_few_large_values_among_small_ones_count_towards_the_limit():
    class Stalling(Paced):
        def poll(self):
            if all(record is not large for _, record, _ in self.held):
                super().poll()

    job, sink, large = Job("j"), Stalling(), "x" * 2 * MIB
    stream = job.source(Log("in", chunk_size=5000).append(range(16_000)), id="in")
    stream.map(lambda n: large if n > 10_000 and n % 97 == 0 else "small").sink(sink, id="out")
    with pytest.raises(JobFailed, match="records pending"):
        job.run(checkpoint_interval=0.5, checkpoint_timeout=1, max_restarts=0)
    assert sum(len(record) for _, record, _ in sink.held) <= 36 * MIB


class Hanging(Log):
    """Reads of the splits in `hung` wait until `released` is set."""

    def __init__(self, folder, hung=(), **options):
        super().__init__(folder, **options)
        self.hung, self.released, self.reads = set(hung), threading.Event(), []

    def open(self, split, position):
        log = self

        class Reader(LogReader):
            def read(self):
                log.reads.append(split.id)
                if split.id in log.hung:
                    log.released.wait(60)
                return super().read()

        return Reader(self, split, position)


def test_slow_reads_do_not_hold_a_healthy_split_up():
    log = Hanging("in", hung="abcdefgh", chunk_size=1)
    for split in "abcdefgh":
        log.append([split], split)
    log.append(range(20), "z")
    before_release = []

    def note(record):
        if not log.released.is_set():
            before_release.append(record)
        if record == 19:
            log.released.set()

    job = Job("j")
    job.source(log, id="in").map(note).discard()
    job.run()
    assert before_release == list(range(20))


@pytest.mark.slow
def test_a_split_whose_read_hangs_stops_being_idle(streamlet):
    log = Hanging("in", finite=False).append([0], "a").append([0], "b")
    job, late = Job("j"), Output("late")
    times = job.source(log, id="in", event_time=float, idle_after=0.2)
    counts = (
        times.key_by(lambda _: "all")
        .window(Tumbling(10))
        .fold(lambda n, _: n + 1, state=int, id="w")
    )
    counts.map(lambda result: result.value).sink(Output("out"), id="out")
    counts.late.sink(late, id="late")
    running = threading.Thread(target=job.run, daemon=True)
    running.start()

    def status_says(text):
        return lambda: text in streamlet.start("status", ".streamlet/j").wait().stdout

    try:
        wait_until(status_says("every split is idle"))
        log.hung.add("a")
        wait_until(
            lambda: "every split is idle" not in streamlet.run("status", ".streamlet/j").stdout,
            timeout_s=20,
        )
        log.append([15], "a").append([100], "b")
        reads = log.reads.count("b")
        wait_until(lambda: log.reads.count("b") > reads + 10)
        log.released.set()
        wait_until(Output("out").read)
    finally:
        log.released.set()
        streamlet.run("stop", ".streamlet/j", "--drain")
        running.join()
    assert late.read() == [] and sorted(Output("out").read()) == [1, 1, 2]
