"""`streamlet.testing` itself: its inputs and faults, and that its checks can fail."""

from dataclasses import replace

import pytest

from streamlet import Cause, InvalidJob, Job, JobFailed, Record, Retry
from streamlet.testing import check_sink, check_source, run
from tests.support.connectors import (
    Log,
    LogReader,
    Output,
    OutputWriter,
    unused_sink,
    unused_source,
)


def pipe(source=None, **options):
    job = Job("j", **options)
    job.source(source or unused_source(), id="in").sink(unused_sink(), id="out")
    return job


def test_a_record_brings_its_key_and_headers_and_none_is_a_tombstone():
    given = Record(None, b"key", "input", "7", None, [("trace", b"1")])
    assert run(pipe(unused_source().records()), {"in": [given]})["out"] == [given]


def test_chosen_records_fail_in_a_sink_for_chosen_attempts():
    def fault(record, attempt):
        return {1: Cause.RECORD, 2: Cause.TRANSIENT if attempt < 3 else None}.get(record)

    outputs = run(pipe(), {"in": range(4)}, fail={"out": fault}, on_bad_record="dead-letter")
    assert outputs["out"] == [0, 3, 2]
    assert [(letter["step"], letter["payload"]) for letter in outputs.dead_letters] == [("out", 1)]


def test_a_handler_that_never_gives_up_ends_in_the_checkpoint_timeout():
    job = pipe(on_failure=lambda failure: Retry(after=30))
    with pytest.raises(JobFailed, match="did not complete in 10m"):
        run(job, {"in": [b"bad"]})


def test_a_restart_really_goes_through_a_checkpoint():
    seen = []
    job = Job("j")
    stream = job.source(unused_source(), id="in").key_by(lambda _: None)
    stream.process(
        lambda n, ctx: seen.append(ctx.state) or ctx.state.append(n), state=list[int], id="p"
    ).discard()
    run(job, {"in": [1, 2, 3, 4]}, restart_after=3)
    assert seen[1] is seen[2] and seen[2] is not seen[3]


@pytest.mark.parametrize(
    "wrong", [{"inputs": {"typo": []}}, {"inputs": {}, "fail": {"typo": None}}]
)
def test_an_unknown_id_is_refused(wrong):
    with pytest.raises(InvalidJob, match='names "typo": use one of'):
        run(pipe(), **wrong)


@pytest.mark.parametrize(
    ("flaw", "rule"),
    [
        (lambda chunk: replace(chunk, position=chunk.position - 1), "resumes from"),
        (lambda chunk: replace(chunk, position=str(chunk.position)), "fits position_type"),
        (lambda chunk: replace(chunk, payloads=chunk.payloads[:-1], details=None), "yields each"),
    ],
)
def test_check_source_finds_a_flaw(tmp_path, flaw, rule):
    class Flawed(Log):
        def open(self, split, position):
            reader = LogReader(self, split, position)
            reader.read = lambda: flaw(LogReader.read(reader))
            return reader

    check_source(Log(tmp_path, chunk_size=3).append(range(6)), range(6))
    with pytest.raises(AssertionError, match=rule):
        check_source(Flawed(tmp_path, chunk_size=3), range(6))


@pytest.mark.parametrize(
    ("write", "transactional", "rule"),
    [
        (lambda self, records, receipt: receipt.delivered(len(records)), False, "is there"),
        (lambda self, records, receipt: receipt.delivered(99), False, "exactly one report"),
        (OutputWriter.write, True, "stays hidden"),
    ],
)
def test_check_sink_finds_a_flaw(tmp_path, write, transactional, rule):
    sound, flawed = Output(tmp_path / "sound"), Output(tmp_path / "flawed")
    check_sink(sound, [1, 2, 3], sound.read)
    flawed.transactional = transactional
    flawed.open = lambda context: type("Flawed", (OutputWriter,), {"write": write})(flawed.path)
    with pytest.raises(AssertionError, match=rule):
        check_sink(flawed, [1, 2, 3], flawed.read)
