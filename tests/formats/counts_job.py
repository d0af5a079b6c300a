"""The job whose directory was stored once after a rewind, and once after a drain."""

from streamlet import Job, Json, Tumbling
from streamlet_kinesis import KinesisSource
from tests.formats.job import START
from tests.formats.own_connectors import Ledger


def build(stop_at=None):
    job = Job("counts")
    seconds = job.source(
        KinesisSource("seconds", format=Json(int), stop_at=stop_at),
        id="seconds",
        event_time=lambda second: START.timestamp() + second,
    )
    windows = seconds.key_by(lambda _: "all").window(Tumbling(3600))
    seen = windows.fold(lambda seen, second: [*seen, second], state=list[int], id="seen")
    seen.map(lambda result: str(result.value)).sink(Ledger("ledger"), id="out")
    return job
