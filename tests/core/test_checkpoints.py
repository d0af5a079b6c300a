"""No checkpoint passes a record that is not settled."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from streamlet import Cause, InvalidJob, Job, JobFailed, Retry, TransientError
from streamlet._store.checkpoints import read_head
from streamlet._store.ownership import Owner
from streamlet.connector import ConnectorError
from tests.support.connectors import Log, LogReader, Output
from tests.support.directories import letters, newest_checkpoint, positions
from tests.support.faults import HOLD, FaultyStore, Scripted
from tests.support.processes import ROOT

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DIRECTORY = ".streamlet/j"


def pipe(log, sink, **options):
    job = Job("j", **options)
    job.source(log, id="in").sink(sink, id="out")
    return job


def counting(log, sink):
    def count(value, ctx):
        ctx.state += 1
        yield [value, ctx.state]

    job = Job("j")
    job.source(log, id="in").key_by(lambda n: n % 2).process(count, state=int, id="n").sink(
        sink, id="out"
    )
    return job


def test_a_record_that_is_retried_for_ever_ends_in_a_timeout_that_explains_itself(caplog):
    sink = Scripted(lambda record, _: Cause.TRANSIENT if record == 0 else None)
    job = pipe(Log("in").append(range(5)), sink, on_failure=lambda failure: Retry(after=0.05))
    with pytest.raises(JobFailed) as failed:
        job.run(checkpoint_timeout=2, max_restarts=0)
    message = str(failed.value)
    assert 'checkpoint 1 did not complete in 2s: sink "out" has 1 record pending' in message
    assert "last error: RuntimeError: refused 0 (attempt " in message
    assert "checkpoint 1 has waited" in caplog.text
    assert sink.delivered == [1, 2, 3, 4]
    assert positions(DIRECTORY) == {"a": 0}


def test_a_step_that_is_retrying_holds_the_barrier():
    job = pipe(Log("in").append([b"bad", 1]), Scripted(), on_failure=lambda f: Retry(after=0.05))
    with pytest.raises(JobFailed, match='"in" is retrying a record'):
        job.run(checkpoint_interval=0.2, checkpoint_timeout=2, max_restarts=0)
    assert positions(DIRECTORY) == {"a": 0}


def test_a_failure_that_comes_after_every_other_report_still_fails_the_checkpoint():
    class RejectsAtFlush(Scripted):
        def flush(self):
            self.outcome = lambda *_: Cause.RECORD

    sink = RejectsAtFlush(lambda record, _: HOLD if record == 0 else None)
    with pytest.raises(JobFailed, match="refused 0"):
        pipe(Log("in").append([0]), sink).run()
    assert positions(DIRECTORY) == {"a": 0}


def test_an_error_that_no_record_owns_fails_the_checkpoint_though_nothing_is_pending():
    class Poisoned(Scripted):
        flushed = False

        def flush(self):
            self.flushed = len(self.delivered) == 3

        def poll(self):
            if self.flushed:
                raise ConnectorError("the client has failed")
            super().poll()

    with pytest.raises(JobFailed, match='sink "out" failed: the client has failed'):
        pipe(Log("in").append(range(3)), Poisoned()).run()
    assert positions(DIRECTORY) == {"a": 0}


def test_a_sink_that_takes_a_delivery_back_fails_the_job():
    class Fickle(Scripted):
        def write(self, records, receipt):
            receipt.delivered(len(records))
            receipt.failed(0, RuntimeError("rejected after all"), Cause.RECORD)

    with pytest.raises(JobFailed, match="rejected after all"):
        pipe(Log("in").append([0]), Fickle()).run(on_bad_record="drop")
    assert positions(DIRECTORY) == {"a": 0}


@pytest.mark.parametrize("then", ["the next record", "more batches", "the split's end"])
def test_nothing_that_follows_a_failed_record_checkpoints_past_it(then):
    log = Log("in").append(range(300 if then == "more batches" else 2))
    if then == "the split's end":
        log.end("a")
    expected = len(log.lines("a"))

    def outcome(record, _):
        if record == 0:
            return Cause.RECORD if len(sink.delivered) == expected - 1 else HOLD
        return None

    sink = Scripted(outcome)
    with pytest.raises(JobFailed, match="refused 0"):
        pipe(log, sink).run()
    assert positions(DIRECTORY) == {"a": 0}
    pipe(log, again := Scripted()).run()
    assert again.delivered == list(range(expected))


def test_the_position_is_that_of_the_last_record_emitted_not_fetched():
    log = Log("in", chunk_size=1000).append(range(1000))
    log.end("a")
    saved = {}

    def note(name):
        if name == "head.json" and (manifest := newest_checkpoint(DIRECTORY)):
            split = manifest["steps"]["in"]["splits"]["a"]
            saved[split["position"]] = (len(sink.delivered), split.get("ended", False))

    sink = Scripted()
    job = Job("j")
    slowly = job.source(log, id="in").map(lambda n: threading.Event().wait(0.001) or n)
    slowly.sink(sink, id="out")
    job.run(checkpoints=FaultyStore(DIRECTORY, after=note), checkpoint_interval=0)
    assert any(0 < position < 1000 for position in saved)
    for position, (delivered, ended) in saved.items():
        assert position <= delivered
        assert ended == (position == 1000)


def test_a_stalled_sink_stops_the_reading():
    reads = []

    class Counted(Log):
        def open(self, split, position):
            reader = LogReader(self, split, position)
            read = reader.read
            reader.read = lambda: reads.append(1) or read()
            return reader

    class Stalled(Scripted):
        def write(self, records, receipt):
            self.sent += records

    sink = Stalled()
    with pytest.raises(JobFailed, match="records pending"):
        pipe(Counted("in", chunk_size=1000).append(range(100_000)), sink).run(
            checkpoint_interval=2, checkpoint_timeout=1, max_restarts=0
        )
    assert len(sink.sent) <= 21_000
    assert len(reads) <= 27


def test_a_throttled_store_is_only_a_warning(caplog):
    writes = []

    def throttle(name):
        writes.append(name)
        if writes.count(name) % 2:
            raise TransientError("slow down")

    job = counting(Log("in").append(range(4)), sink := Scripted())
    job.run(checkpoints=FaultyStore(DIRECTORY, before=throttle), max_restarts=0)
    assert positions(DIRECTORY) == {"a": 4} and len(sink.delivered) == 4
    assert "slow down" in caplog.text


def test_a_write_that_lands_but_reports_failure_is_read_back():
    def lose_reply(name):
        if name == "head.json":
            raise TransientError("timed out")

    log, sink = Log("in").append([0, 2]), Scripted()
    for _ in range(2):
        counting(log, sink).run(
            checkpoints=FaultyStore(DIRECTORY, after=lose_reply), max_restarts=0
        )
        log.append([4])
    assert sink.delivered == [[0, 1], [2, 2], [4, 3]]


def test_a_checkpoint_fails_when_its_dead_letters_cannot_be_written():
    def refuse(name):
        if "dead-letters" in name:
            raise PermissionError("read-only")

    job = pipe(Log("in").append([b"bad", 1]), Scripted())
    with pytest.raises(JobFailed, match="read-only"):
        job.run(checkpoints=FaultyStore(DIRECTORY, before=refuse), on_bad_record="dead-letter")
    assert positions(DIRECTORY) == {"a": 0}
    job.run(on_bad_record="dead-letter")
    assert [letter["payload"] for letter in letters(DIRECTORY)] == ["bad"]


def test_many_dead_letters_bring_a_checkpoint_forward():
    log = Log("in").append([b"x" * 100_000, 1] * 300)
    pipe(log, Scripted()).run(on_bad_record="dead-letter", checkpoint_interval="1h")
    assert len(letters(DIRECTORY)) == 300
    assert len(list(Path(DIRECTORY, "dead-letters").iterdir())) > 1


CRASHING = """
    import sys
    from tests.core.test_checkpoints import counting
    from tests.support.connectors import Log, Output
    from tests.support.faults import FaultyStore, crash

    writes = []

    def count_write(name):
        if not name.startswith("runs/"):
            writes.append(name)
            if len(writes) == int(sys.argv[1]):
                crash()

    store = FaultyStore("checkpoints", before=count_write, after=count_write)
    counting(Log("in"), Output("out")).run(checkpoints=store, on_bad_record="dead-letter")
"""


@pytest.mark.slow
def test_a_crash_at_any_write_loses_nothing_and_repeats_no_state(tmp_path, monkeypatch):
    for crash_at in range(1, 100):
        (tmp_path / str(crash_at)).mkdir()
        monkeypatch.chdir(tmp_path / str(crash_at))
        log = Log("in").append([0, b"bad", 2])
        command = [sys.executable, "-c", textwrap.dedent(CRASHING), str(crash_at)]
        code = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}).returncode
        assert code in (0, -9)
        job = counting(log.append([4]), Output("out"))
        job.run(checkpoints="checkpoints", on_bad_record="dead-letter")
        assert {tuple(pair) for pair in Output("out").read()} == {(0, 1), (2, 2), (4, 3)}
        assert len(letters("checkpoints")) == 1
        if code == 0:
            break
    assert crash_at > 14


@pytest.mark.parametrize("name", ["head.json", "manifest.json", "n-0.state"])
@pytest.mark.parametrize("damage", ["flipped", "cut short", "missing"])
def test_a_damaged_checkpoint_is_refused_by_name(name, damage):
    job = counting(Log("in").append(range(4)), sink := Scripted())
    job.run()
    file = max(Path(DIRECTORY).rglob(name))
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data if damage == "flipped" else data[:5])
    if damage == "missing":
        file.unlink()
    with pytest.raises(JobFailed, match=f"{file} is damaged"):
        job.run()
    assert len(sink.delivered) == 4


def test_a_newer_format_is_refused_by_name():
    job = pipe(Log("in").append([1]), Scripted())
    job.run()
    head = Path(DIRECTORY, "head.json")
    head.write_text(json.dumps({"format": 3, "anything": "else"}))
    with pytest.raises(JobFailed, match=r"head\.json has format version 3.*upgrade"):
        job.run()


def test_a_directory_belongs_to_one_job():
    pipe(Log("in").append([1]), Scripted()).run(checkpoints="shared")
    other = Job("other")
    other.source(Log("in"), id="in").discard()
    with pytest.raises(JobFailed, match='belongs to job "j"'):
        other.run(checkpoints="shared")
    [status] = Path("shared").glob("runs/*/status.json")
    assert '"job":"j"' in status.read_text()


def test_a_run_that_was_taken_over_says_so_though_the_store_falters():
    errors = []

    class TakenOver(FaultyStore):
        def read_head(self):
            if errors:
                raise errors.pop()
            return super().read_head()

    def take_over(name):
        if name.endswith("manifest.json"):
            Owner(store.inner, "successor", 1).take(read_head(store.inner)[0].run)
            errors.extend([TransientError("throttled")] * 2)
            raise RuntimeError("the successor has swept this away")

    store = TakenOver("shared", before=take_over)
    with pytest.raises(JobFailed, match="another run has taken over"):
        pipe(Log("in").append([1]), Scripted()).run(checkpoints=store)


@pytest.mark.parametrize("location", ["s3:/bucket/job", Path("s3://bucket/job")])
def test_a_url_that_lost_a_slash_is_not_taken_for_a_directory(location):
    with pytest.raises(InvalidJob, match="write s3:// with two slashes"):
        pipe(Log("in").append([1]), Scripted()).run(checkpoints=location)
