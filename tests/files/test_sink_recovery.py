"""`FileSink` on the sink contract, where a test can stop a run between any two calls."""

import contextlib
import shutil

import pytest

from streamlet import TransientError
from streamlet.connector import ConnectorError
from tests.files.jobs import published, published_records
from tests.files.runs import Run


class Superseded(Exception):
    pass


def superseded():
    raise Superseded


def test_a_file_appears_at_the_commit_and_no_sooner(tmp_path):
    writer = Run(tmp_path).writer(1, 2)
    writer.prepare(1)
    assert published(tmp_path) == []
    writer.commit(1)
    assert published_records(tmp_path) == [1, 2]


def test_recovery_publishes_every_workers_checkpointed_file_once_and_no_other(tmp_path):
    run = Run(tmp_path)
    writers = [run.writer(worker, worker=worker) for worker in range(3)]
    prepared = {worker: writer.prepare(1) for worker, writer in enumerate(writers)}
    writers[0].commit(1)
    run.write(writers[0], "after the checkpoint")
    writers[0].prepare(2)
    for _ in range(3):
        Run(tmp_path, prepared).writer("never checkpointed")
        assert published_records(tmp_path) == [0, 1, 2]
    Run(tmp_path, prepared)
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == published(tmp_path)


def test_a_published_file_that_its_reader_took_away_does_not_come_back(tmp_path):
    writer = Run(tmp_path).writer(1)
    prepared = {0: writer.prepare(1)}
    writer.commit(1)
    published(tmp_path)[0].unlink()
    for _ in range(3):
        Run(tmp_path, prepared)
    assert published(tmp_path) == []


def test_a_checkpointed_file_that_is_lost_stops_the_job(tmp_path):
    prepared = {0: Run(tmp_path / "out").writer(1).prepare(1)}
    shutil.rmtree(tmp_path / "out")
    for _ in range(2):
        with pytest.raises(ConnectorError, match=r"part-.* is neither in .*out nor staged"):
            Run(tmp_path / "out", prepared)


def test_the_folder_may_be_emptied_once_every_commit_is_known(tmp_path):
    writer = Run(tmp_path / "out").writer(1)
    prepared = {0: writer.prepare(1)}
    writer.commit(1)
    shutil.rmtree(tmp_path / "out")
    writer = Run(tmp_path / "out", prepared, committed=True).writer(2)
    writer.prepare(2)
    writer.commit(2)
    assert published_records(tmp_path / "out") == [2]


def test_a_staged_file_that_was_tampered_with_is_not_checkpointed(tmp_path):
    run = Run(tmp_path)
    writer = run.writer(1)
    next(path for path in tmp_path.rglob("*") if path.is_file()).unlink()
    run.write(writer, 2)
    with pytest.raises(TransientError, match="something else has changed"):
        writer.prepare(1)


@pytest.mark.parametrize("stalled_before", ["write", "prepare", "commit"])
def test_a_stale_writer_that_wakes_publishes_nothing(tmp_path, stalled_before):
    stale = Run(tmp_path)
    writer = stale.writer(1)
    prepared = {0: writer.prepare(1)}
    writer.commit(1)
    steps = {
        "write": lambda: stale.write(writer, "stale"),
        "prepare": lambda: writer.prepare(2),
        "commit": lambda: writer.commit(2),
    }
    with pytest.raises(ConnectorError):
        for name, step in steps.items():
            if name == stalled_before:
                current = Run(tmp_path, prepared).writer(2)
            step()
    writer.close()
    current.prepare(2)
    current.commit(2)
    assert published_records(tmp_path) == [1, 2]


def test_a_stale_run_cannot_open_a_writer(tmp_path):
    stale = Run(tmp_path)
    Run(tmp_path)
    with pytest.raises(ConnectorError, match="another run has taken the job over"):
        stale.writer()


def test_a_stale_recovery_leaves_the_current_runs_files_alone(tmp_path):
    writer = Run(tmp_path).writer(1)
    with pytest.raises(Superseded):
        Run(tmp_path, confirm=superseded)
    writer.prepare(1)
    writer.commit(1)
    assert published_records(tmp_path) == [1]


def test_a_recovery_that_stalls_once_it_has_confirmed_leaves_later_runs_files_alone(tmp_path):
    prepared = {0: Run(tmp_path).writer(1).prepare(1)}
    newest = {}

    def meanwhile():
        newest[0] = Run(tmp_path, prepared).writer(2).prepare(2)

    with contextlib.suppress(ConnectorError):
        Run(tmp_path, prepared, confirm=meanwhile)
    Run(tmp_path, newest)
    assert published_records(tmp_path) == [1, 2]


def test_a_file_that_release_0_1_staged_is_published(tmp_path):
    run = ".staging/" + next(Run(tmp_path) and (tmp_path / ".staging").iterdir()).name + "/0123"
    (tmp_path / run).mkdir()
    (tmp_path / run / "0-0").write_text("1\n")
    prepared = {0: b'{"run":"%s","file":"0-0","name":"part-1.jsonl"}' % run.encode()}
    for _ in range(2):
        Run(tmp_path, prepared)
        assert published_records(tmp_path) == [1]
