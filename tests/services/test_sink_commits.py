"""Sinks that keep output open over checkpoints, or commit once for all their writers."""

import json
import signal
import threading
from pathlib import Path

import pytest

from streamlet import Job, JobFailed, TransientError
from streamlet.connector import ConnectorError, Sink, Writer
from streamlet.testing import check_sink
from tests.support.connectors import Log
from tests.support.directories import newest_checkpoint, positions

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Ledger(Sink):
    """Commits in the coordinator, to one file for each checkpoint. `faults` run before commits."""

    transactional = True

    def __init__(self, *faults, keeps_open=False):
        self.faults, self.keeps_open = list(faults), keeps_open

    def open(self, context):
        return LedgerWriter(self.keeps_open)

    def commit_all(self, checkpoint, prepared):
        if self.faults:
            self.faults.pop(0)()
        self.publish([epoch for epoch in map(json.loads, prepared.values()) if not epoch["open"]])

    def recover(self, recovery):
        self.publish([json.loads(data) for data in recovery.prepared.values()])

    def publish(self, epochs):
        if epochs:
            records = [record for epoch in epochs for record in epoch["records"]]
            Path(f"{epochs[0]['checkpoint']}.commit").write_text(json.dumps(records))

    def commits(self):
        return [json.loads(path.read_text()) for path in Path().glob("*.commit")]

    def read(self):
        return sorted(record for commit in self.commits() for record in commit)


class LedgerWriter(Writer):
    def __init__(self, keeps_open):
        self.records, self.keeps_open = [], keeps_open

    def write(self, records, receipt):
        self.records += records
        receipt.delivered(len(records))

    def prepare(self, checkpoint):
        return self.describe(checkpoint, self.keeps_open)

    def prepare_final(self, checkpoint):
        return self.describe(checkpoint, False)

    def describe(self, checkpoint, is_open):
        epoch = {"checkpoint": checkpoint, "records": self.records, "open": is_open}
        self.records = self.records if is_open else []
        return json.dumps(epoch).encode() if epoch["records"] else b""


def copy(sink, **options):
    job = Job("j")
    log = Log("in")
    if not list(log.folder.iterdir()):
        log.append(range(10))
    job.source(log, id="in").sink(sink, id="out")
    job.run(**options)


def raises(error):
    def fault():
        raise error

    return fault


def test_the_last_checkpoint_closes_what_writers_kept_open_in_one_commit_for_all(streamlet):
    Log("in").append(range(5), "a").append(range(5, 10), "b")
    streamlet.write(
        """
        from streamlet import Job
        from tests.services.test_sink_commits import Ledger, Log

        job = Job("j")
        job.source(Log("in"), id="in").sink(Ledger(keeps_open=True), id="out")
        """
    )
    streamlet.run("submit", "job.py", "--parallelism", 2, "--checkpoint-interval", "0.01s")
    assert len(Ledger().commits()) == 1
    assert Ledger().read() == list(range(10))


def test_a_savepoint_and_a_stop_close_what_writers_kept_open(streamlet):
    def is_prepared(count):
        return positions(".streamlet/j") == {"a": count}

    log = Log("in").append([1, 2])
    streamlet.write(
        """
        from streamlet import Job
        from tests.services.test_sink_commits import Ledger, Log

        job = Job("j")
        job.source(Log("in", finite=False), id="in").sink(Ledger(keeps_open=True), id="out")
        """
    )
    run = streamlet.start("submit", "job.py", "--checkpoint-interval", "50ms")
    run.wait_until(lambda: is_prepared(2))
    assert Ledger().read() == []
    streamlet.run("savepoint", ".streamlet/j", "saved")
    assert Ledger().read() == [1, 2]
    log.append([3])
    run.wait_until(lambda: is_prepared(3))
    run.signal(signal.SIGTERM).wait(0)
    assert sorted(Ledger().commits()) == [[1, 2], [3]]


def test_a_commit_that_may_pass_is_made_again_without_a_restart(caplog):
    copy(sink := Ledger(raises(TransientError("busy"))), max_restarts=0)
    assert sink.read() == list(range(10))
    assert 'sink "out" cannot commit: busy; trying again' in caplog.text


def test_a_commit_that_fails_ends_the_job_and_the_next_run_recovers_it():
    with pytest.raises(JobFailed, match='sink "out" cannot commit: denied'):
        copy(sink := Ledger(raises(ConnectorError("denied"))))
    assert sink.read() == []
    copy(sink)
    assert sink.read() == list(range(10))


def test_a_commit_that_hangs_holds_the_exit_and_is_named():
    release = threading.Event()

    def hang():
        release.wait()
        raise ConnectorError("too late")

    with pytest.raises(JobFailed, match='did not complete in 1s: sink "out" is committing'):
        copy(Ledger(hang), checkpoint_timeout=1, max_restarts=0)
    release.set()
    assert not newest_checkpoint(".streamlet/j")["committed"]


@pytest.mark.parametrize("keeps_open", [False, True])
def test_such_sinks_pass_check_sink(keeps_open):
    sink = Ledger(keeps_open=keeps_open)
    check_sink(sink, [1, 2, 3], sink.read)


class ForgetsWhatIsOpen(Ledger):
    def recover(self, recovery):
        if not recovery.committed:
            super().recover(recovery)


class NeverCloses(Ledger):
    def open(self, context):
        writer = super().open(context)
        writer.prepare_final = writer.prepare
        return writer


class CommitsTwice(Ledger):
    def commit_all(self, checkpoint, prepared):
        self.publish([json.loads(prepared[0]) | {"checkpoint": len(self.commits())}])


@pytest.mark.parametrize(
    ("flawed", "rule"),
    [
        (ForgetsWhatIsOpen, "recover publishes what a commit left open"),
        (NeverCloses, r"after prepare_final \(missing \[1\]"),
        (CommitsTwice, r"a commit shows its epoch, once.*extra \[1\]"),
    ],
)
def test_check_sink_finds_their_flaws(flawed, rule):
    sink = flawed(keeps_open=True)
    with pytest.raises(AssertionError, match=rule):
        check_sink(sink, [1, 2, 3], sink.read)
