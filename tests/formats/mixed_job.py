"""The second stored job. It has the steps, connectors and positions that the first one lacks.

It runs three times: up to the savepoint, up to the crash, and in the tests to its end.
"""

import contextlib
from functools import partial
from pathlib import Path

import msgspec

from streamlet import BatchSink, DeadLetterSource, Gzip, Job, Json, Session, Text, Tumbling
from streamlet_files import Csv, FileSink, FileSource
from streamlet_kafka import KafkaSink
from streamlet_kinesis import JobManaged, KinesisSink, KinesisSource
from tests.formats.job import START
from tests.formats.own_connectors import Ledger, Pages
from tests.formats.state_types import STATES

TO_SAVEPOINT, TO_CRASH, TO_END = range(3)
TIMER_S = 5000


class Line(msgspec.Struct):
    text: str


def visits_by(run):
    """A visit is a key and a second. Under a `max_delay` of 1000, the stored watermark is 1200."""
    added = [
        [["ann", 2100], ["bot", 2150], ["ann", 2200]],
        [["cy", 2200]],
        [["ann", 300], ["ann", 2050], ["bob", 2300]],
    ]
    return [["ann", 2000]], [visit for visits in added[: run + 1] for visit in visits]


def swap(name, value, _, ctx):
    yield f"{name} {ctx.key} had {ctx.state!r}"
    ctx.state = value


def remind(visit, ctx):
    ctx.state += 1
    ctx.timer(START.timestamp() + visit[1] + TIMER_S)


def ring(ctx):
    yield f"timer {ctx.key} {second(ctx.timestamp) - TIMER_S} of {ctx.state}"


def second(time):
    return round((time - START).total_seconds())


def windowed(keyed, window, name, **merge):
    folded = keyed.window(window).fold(
        lambda seconds, visit: sorted([*seconds, visit[1]]), state=list[int], id=name, **merge
    )
    return folded.map(
        lambda r: f"{name} {r.key} {second(r.start)}-{second(r.end)} {r.value}"
    ).union(folded.late.map(lambda visit: f"{name} late {visit}"))


@contextlib.contextmanager
def appending():
    with Path("batches.txt").open("a", encoding="utf-8") as file:
        yield lambda lines: print(*lines, sep="\n", file=file, flush=True)


def keyed_lines(job, run):
    def timed(name, *pages, **options):
        source = Pages(*pages, finite=run == TO_END)
        return job.source(
            source, id=name, event_time=lambda visit: START.timestamp() + visit[1], **options
        )

    visits = (
        timed("visits", *visits_by(run), max_delay=1000, idle_after=3600)
        .filter(lambda visit: visit[0] != "bot")
        .map_batch(lambda visits: [[visit] for visit in visits], max_size=10, max_wait=0.01)
        .flat_map(list)
        .key_by(lambda visit: visit[0])
    )
    ticks = [["tick", 1], ["tick", 7200]] if run == TO_END else [["tick", 1]]
    ticks = timed("ticks", ticks, follow_clock=True, idle_after=0.1).key_by(lambda tick: tick[0])
    keys = ["old", "crash", "old", "new"][: (1, 2, 4)[run]]
    keys = job.source(Pages(keys, finite=run == TO_END), id="keys").key_by(str)
    return visits.process(remind, state=int, on_timer=ring, id="reminders").union(
        windowed(visits, Session(60), "session", merge=lambda a, b: sorted(a + b)),
        windowed(visits, Tumbling(1000), "tumbling"),
        windowed(ticks, Tumbling(60), "clock"),
        *(
            keys.process(partial(swap, name, value), state=type, id=name)
            for name, (type, value, _) in STATES.items()
        ),
    )


def build(run, halt=lambda source: source, wrap=lambda sink: sink):
    """`halt` stops a source in the middle of what it holds. `wrap` crashes a sink's commit."""
    job = Job("mixed")
    stop_at = "latest" if run == TO_END else None
    pushed = KinesisSource("pushed", format=Text(), consumer=JobManaged("mixed"), stop_at=stop_at)
    texts = {
        "pushed": halt(pushed),
        "unread": KinesisSource("unread", format=Text(), stop_at=stop_at),
        "letters": halt(DeadLetterSource("checkpoints", step="map:known", format=Text())),
    }
    files = {
        "csv": FileSource("input/rows.csv", format=Csv(Line)),
        "jsonl": FileSource("input/lines.jsonl", format=Json(Line)),
        "array": FileSource("input/array.json", format=Json(Line)),
        "gzip": FileSource("input/lines.jsonl.gz", format=Gzip(Json(Line))),
    }
    lines = keyed_lines(job, run).union(
        *(job.source(source, id=name) for name, source in texts.items()),
        *(job.source(halt(file), id=name).map(lambda x: x.text) for name, file in files.items()),
    )
    lines.sink(wrap(Ledger("ledger")), id="to-ledger")
    lines.map(Line).sink(wrap(FileSink("mixed/output", format=Gzip(Csv(Line)))), id="to-files")
    lines.sink(KafkaSink("mixed", format=Text()), id="to-kafka")
    lines.sink(KinesisSink("mixed", key=lambda _: "all", format=Text()), id="to-kinesis")
    lines.sink(BatchSink(appending), id="to-batches")
    lines.discard()
    return job
