"""Small keyed jobs for the harness. A record is a list that starts with its key and its time."""

from streamlet import Job
from streamlet.testing import Harness
from tests.support.connectors import unused_sink, unused_source


def job_of(step, *, sources=("in",), timed=True, max_delay=0, late=False):
    """`step` takes the keyed stream. Results go to "out", and with `late` the rest to "late"."""
    job, timing = Job("j"), {"event_time": lambda r: r[1], "max_delay": max_delay} if timed else {}
    first, *others = [job.source(unused_source(), id=name, **timing) for name in sources]
    results = step((first.union(*others) if others else first).key_by(lambda record: record[0]))
    results.sink(unused_sink(), id="out")
    if late:
        results.late.sink(unused_sink(), id="late")
    return job


def counting(window, *, late=False, **options):
    def count(keyed):
        return keyed.window(window).fold(
            lambda n, _: n + 1, state=int, id="w", merge=lambda a, b: a + b, **options
        )

    return job_of(count, late=late)


def plain(results):
    return [(r.start.timestamp(), r.end.timestamp(), r.value, r.early) for r in results]


def harness(job, *, spilling=False, **options):
    """With `spilling`, every key leaves memory as soon as it may."""
    return Harness(job, state_memory=1 if spilling else "1GiB", **options)
