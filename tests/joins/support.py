"""A job that joins two sources, for a `Harness`."""

import msgspec

from streamlet import Job, Json
from tests.support.connectors import unused_sink, unused_source


class Row(msgspec.Struct, frozen=True, order=True):
    key: str
    at: int
    id: int = 0


def keyed(job, id, *, row=Row, timed=True, max_delay=0):
    """Each record of the source is a list of rows, which stay one batch."""
    rows = job.source(unused_source(Json(list[row])), id=id).flat_map(iter)
    if timed:
        rows = rows.event_time(lambda row: row.at, max_delay=max_delay)
    return rows.key_by(lambda row: row.key)


def joining(method="join", *, timed=True, max_delay=0, types=(Row, Row), **options):
    """From "left" and "right", through the step "j", to "pairs" and "late"."""
    job = Job("j")
    left = keyed(job, "left", row=types[0], timed=timed, max_delay=max_delay)
    right = keyed(job, "right", row=types[1], timed=timed, max_delay=max_delay)
    pairs = getattr(left, method)(right, types=types, id="j", **options)
    pairs.sink(unused_sink(), id="pairs")
    pairs.late.sink(unused_sink(), id="late")
    return job


def stamped(stream):
    """Each record with its event time, in seconds."""
    return stream.key_by(lambda _: None).process(
        lambda value, ctx: [(value, ctx.timestamp.timestamp())], state=None, id="stamps"
    )
