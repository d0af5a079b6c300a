"""A stored rewind is still carried out, and a stored drain is still known."""

import pytest

from streamlet import JobFailed
from streamlet_kinesis._sandbox import KinesisServer
from tests.formats import history
from tests.formats.counts_job import build
from tests.formats.own_connectors import Ledger


@pytest.fixture
def resume(stored, monkeypatch):
    def run(directory, **options):
        build(stop_at="latest").run(checkpoints=directory, max_restarts=0, **options)
        return Ledger("ledger").lines()

    with KinesisServer() as kinesis:
        history.counted_seconds(kinesis)
        kinesis.put("seconds", [b"240"])
        monkeypatch.setenv("AWS_ENDPOINT_URL", kinesis.url)
        yield run


def test_a_rewound_job_reads_again_from_its_time_and_keeps_its_state(resume):
    assert resume("rewound") == ["[60, 120, 180, 120, 180, 240]"]


def test_a_drained_job_goes_on_only_without_the_step_that_fired_early(resume):
    with pytest.raises(JobFailed, match='"seen": it fired windows or timers early'):
        resume("drained")
    assert resume("drained", drop_state="seen") == ["[240]"]
