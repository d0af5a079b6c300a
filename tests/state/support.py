"""Runs a keyed job, submit after submit, on real threads and a real directory."""

from contextlib import suppress
from pathlib import Path

from streamlet import Job
from tests.support.connectors import Log
from tests.support.directories import newest_checkpoint
from tests.support.faults import Scripted

DIRECTORY = ".streamlet/j"


class Kept(Scripted):
    def write(self, records, receipt):
        self.delivered += records
        receipt.delivered(len(records))


def submit(values, fn, *, key=lambda value: value, timed=False, running=None, **options):
    """Append `values` to the input, and return what `process(fn)` makes of those that are new."""
    job, sink = Job("j"), Kept()
    log = Log("in", chunk_size=2000).append(values)
    keyed = job.source(log, id="in", event_time=float if timed else None).key_by(key)
    keyed.process(fn, **{"id": "n", **options}).sink(sink, id="out")
    job.run(**running or {})
    return sink.delivered


def count(value, ctx):
    ctx.state += 1
    yield ctx.state


def layers(step="n", directory=DIRECTORY):
    """The files of each layer, as `[[name, offset, size, crc], first, last, rows, deletions]`."""
    return [
        layer["files"] for layer in newest_checkpoint(directory)["steps"][step].get("layers", [])
    ]


def rows_in(files):
    return sum(file[3] for file in files)


def stored_bytes(directory=DIRECTORY):
    while True:
        with suppress(FileNotFoundError):  # A running job has cleaned a checkpoint up meanwhile.
            return sum(file.stat().st_size for file in Path(directory).rglob("*.state"))
