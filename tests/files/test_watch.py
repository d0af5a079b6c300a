"""`FileSource(watch=...)`: what it reads, and what it remembers."""

import signal
from contextlib import closing
from dataclasses import replace

import msgspec
import pytest

from streamlet import InvalidJob
from streamlet_files import FileSource
from tests.files.jobs import published_records
from tests.kinesis.jobs import first_listing
from tests.support.directories import positions
from tests.support.scale import scaled

REMEMBERED = 1000
WATCHING = """
    from streamlet import Job
    from streamlet_files import FileSink, FileSource

    job = Job("watching")
    numbers = job.source(FileSource("in/*.jsonl", watch="100ms"), id="in")
    numbers.sink(FileSink("out", roll_after="50ms"), id="out")
"""


class Gap(Exception):
    pass


class Watcher:
    """Does by the source contract what a job does, but without a checkpoint for each file."""

    def __init__(self, folder):
        self.folder = folder
        self.known, self.ended = {}, set()
        self._written = 0
        self.restart()

    def restart(self, watch=1e-6, *, allow_gap=False):
        self._source = FileSource(self.folder / "**", watch=watch)
        self._restoring, self._allow_gap = True, allow_gap

    def add(self, count, folder=None):
        numbers = range(self._written, self._written + count)
        self._written += count
        for n in numbers:
            ((folder or self.folder) / f"{n:06}").write_text(f"{n}\n")
        return list(numbers)

    def look(self):
        """List once, and read what is new."""
        listing = first_listing(first=False, known=dict(self.known), ended=set(self.ended))
        listing = replace(listing, restoring=self._restoring, finite=False, gap=self._gap)
        splits = {split.id: split for split in self._source.splits(listing)}
        assert self.known.keys() - splits.keys() <= self.ended
        self.known = {id: self.known.get(id, split.start) for id, split in splits.items()}
        self.ended &= splits.keys()
        self._restoring, values = False, []
        for id in [id for id in splits if id not in self.ended]:
            with closing(self._source.open(splits[id], self.known[id])) as reader:
                while not ((chunk := reader.read()).ended or chunk.stopped):
                    values += map(int, chunk.payloads)
            stored = msgspec.json.encode(chunk.position)
            self.known[id] = msgspec.json.decode(stored, type=self._source.position_type)
            self.ended |= {id} if chunk.ended else set()
        return values

    def _gap(self, message, splits):
        if not self._allow_gap:
            raise Gap(message)
        for id in splits:
            del self.known[id]
            self.ended.discard(id)


@pytest.fixture
def watcher(tmp_path):
    (tmp_path / "in").mkdir()
    return Watcher(tmp_path / "in")


@pytest.fixture
def forgetful(watcher, tmp_path):
    """One that has forgotten 100 files. The folder `late` beside it has two that are older."""
    (tmp_path / "late").mkdir()
    watcher.add(2, tmp_path / "late")
    (probe := tmp_path / "probe").touch()
    while probe.stat().st_ctime_ns <= (tmp_path / "late/000001").stat().st_ctime_ns:
        probe.touch()  # A file system's clock moves in steps.
    assert watcher.add(REMEMBERED + 100) == watcher.look()
    assert watcher.look() == [] and len(watcher.known) == REMEMBERED + 1
    return watcher


def test_a_job_reads_files_as_they_come_and_resumes(streamlet, tmp_path):
    job = streamlet.write(WATCHING)

    def arrive(n):
        (tmp_path / "new").write_text(f"{n}\n")
        (tmp_path / "new").rename(tmp_path / f"in/{9 - n}.jsonl")

    def wait_for(count):
        run.wait_until(lambda: sorted(published_records(tmp_path / "out")) == list(range(count)))

    run = streamlet.start("submit", job, "--checkpoint-interval", "1h")
    run.wait_for_log("no file matches in/*.jsonl")
    (tmp_path / "in").mkdir()
    for n in range(2):
        arrive(n)
        wait_for(n + 1)
    run.kill()
    arrive(2)
    run = streamlet.start("submit", job, "--parallelism", "2")
    with (tmp_path / "in/9.jsonl").open("a") as file:
        file.write("3\n")
    wait_for(4)
    run.signal(signal.SIGTERM).wait(0)
    assert sorted(published_records(tmp_path / "out")) == [0, 1, 2, 3]


def test_a_job_that_forgets_files_reads_each_once_through_kills(streamlet, tmp_path):
    (tmp_path / "in").mkdir()
    total = 0

    def add(count):
        nonlocal total
        for n in range(total, total := total + count):
            (tmp_path / f"in/{n}.jsonl").write_text(f"{n}\n")

    def has_forgotten():
        return len(positions(tmp_path / ".streamlet/watching")) == REMEMBERED + 1

    add(REMEMBERED + 10)  # A job that does not watch reads these with no checkpoint for each.
    streamlet.run("submit", streamlet.write(WATCHING.replace(', watch="100ms"', "")))
    for parallelism in (2, 1):
        add(scaled(5, soak=2500))
        run = streamlet.start("submit", streamlet.write(WATCHING), "--parallelism", parallelism)
        run.wait_until(lambda: len(published_records(tmp_path / "out")) >= total, timeout_s=600)
        run.wait_until(has_forgotten)
        run.kill()
    assert sorted(published_records(tmp_path / "out")) == list(range(total))


def test_what_it_remembers_is_bounded_and_no_file_is_read_twice(watcher):
    expected, seen = watcher.add(4500), []
    for turn in range(6):
        seen += watcher.look()
        assert len(watcher.known) <= 3 * REMEMBERED + 1
        expected += watcher.add(10 if turn < 4 else 0)
        if turn % 2:
            watcher.restart()
    assert sorted(seen) == expected
    assert len(watcher.known) == REMEMBERED + 1


def test_a_file_that_grows_is_read_on_and_one_that_changes_is_refused(watcher):
    path = watcher.folder / "a"
    for n in range(3):
        with path.open("a") as file:
            file.write(f"{n}\n")
        assert (watcher.look(), watcher.look(), len(watcher.known)) == ([n], [], 1)
    path.write_text("7\n")
    watcher.restart()
    with pytest.raises(Gap, match="a has changed"):
        watcher.look()
    watcher.restart(allow_gap=True)
    assert watcher.look() == [7]


def test_files_that_are_moved_in_with_old_dates_are_read(forgetful, tmp_path):
    forgetful.restart()
    assert forgetful.look() == []
    (tmp_path / "late").rename(forgetful.folder / "late")
    assert [forgetful.look() for _ in range(2)] == [[0, 1], []]
    forgetful.restart()
    assert forgetful.look() == []


def test_old_files_that_turn_up_while_the_job_is_down_are_not_skipped_in_silence(
    forgetful, tmp_path
):
    (tmp_path / "late").rename(forgetful.folder / "late")
    forgetful.restart()
    with pytest.raises(Gap, match="2 or more new files are dated"):
        forgetful.look()
    for path in (forgetful.folder / "late").iterdir():
        path.touch()
    forgetful.restart()
    assert forgetful.look() == [0, 1]


def test_removing_old_files_while_the_job_is_down_hides_no_new_one(forgetful, tmp_path):
    for path in sorted(forgetful.folder.iterdir())[:50]:
        path.unlink()
    (tmp_path / "late").rename(forgetful.folder / "late")
    forgetful.restart()
    with pytest.raises(Gap, match="new files are dated"):
        forgetful.look()


@pytest.mark.parametrize("is_down", [False, True])
def test_a_forgotten_file_that_is_touched_is_not_read_again_in_silence(watcher, is_down):
    assert watcher.add(REMEMBERED + 600) == watcher.look()
    assert watcher.look() == []
    for n in range(3):  # A band has three files, so not each of these is the first of one.
        (path := watcher.folder / f"{n:06}").touch()
        if is_down:
            watcher.restart()
        with pytest.raises(Gap, match=f"{n:06} was changed, touched or copied"):
            watcher.look()
        path.unlink()
        assert watcher.look() == []


def test_a_folder_whose_files_all_get_new_dates_is_read_again_only_on_request(forgetful):
    for path in forgetful.folder.iterdir():
        path.chmod(0o600)
    forgetful.restart()
    with pytest.raises(Gap, match="and 99 or more others"):
        forgetful.look()
    forgetful.restart(allow_gap=True)
    assert sorted(forgetful.look()) == list(range(2, 102))
    forgetful.restart()
    assert forgetful.look() == forgetful.look() == []


def test_a_folder_that_is_missing_for_a_while_is_not_read_again(forgetful, tmp_path):
    for restart in (lambda: None, forgetful.restart):
        forgetful.folder.rename(tmp_path / "away")
        restart()
        assert forgetful.look() == forgetful.look() == []
        (tmp_path / "away").rename(forgetful.folder)
        assert forgetful.look() == []


def test_files_may_be_deleted_once_read_and_watch_may_be_added_or_removed(forgetful):
    for path in sorted(forgetful.folder.iterdir())[::2]:
        path.unlink()
    for watch in (None, 1e-6, None):
        forgetful.restart(watch)
        assert forgetful.add(2) == forgetful.look()


def test_a_wrong_interval_is_refused():
    with pytest.raises(InvalidJob, match="watch must be a duration"):
        FileSource("in", watch=True)
