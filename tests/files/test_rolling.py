"""Files that grow over many checkpoints."""

import os
import random
import shutil
import tracemalloc
from contextlib import closing
from typing import TypedDict

import pyarrow.parquet as pq
import pytest

from streamlet import Gzip, InvalidJob, Json, JsonLines
from streamlet.connector import ConnectorError
from streamlet.testing import check_sink
from streamlet_files import Csv, FileSink, Parquet
from tests.files.jobs import files_in, published, published_records, read, write
from tests.files.runs import Run, checkpoint, run_with_takeovers
from tests.support.scale import scaled


class Number(TypedDict):
    n: int


FORMATS = {"json": Json(Number), "csv.gz": Gzip(Csv(Number)), "parquet": Parquet(Number)}
every_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def by_three(record):
    return {"third": record["n"] % 3}


def numbers(folder, format):
    return [record["n"] for record in read(folder / "**", format)] if published(folder) else []


@every_format
@pytest.mark.parametrize("rolling", [{}, {"roll_size": "1MiB"}, {"roll_after": "1h"}])
def test_it_keeps_the_sink_contract(tmp_path, format, rolling):
    sink = FileSink(tmp_path, format=format, partition=by_three, **rolling)
    records = [{"n": n} for n in range(6)]
    check_sink(sink, records, lambda: [{"n": n} for n in numbers(tmp_path, format)])


def test_a_file_grows_until_its_own_age_and_appears_whole(tmp_path):
    run = Run(FileSink(tmp_path, partition=lambda n: {"odd": n % 2}, roll_after=60))
    writer = run.writer(0)
    seen = []
    for number, (run.now, record) in enumerate([(30, 1), (59, 2), (60, 3), (89, 4), (90, 5)], 1):
        run.write(writer, record)
        checkpoint(writer, number)
        seen.append([path.read_text().split() for path in published(tmp_path)])
    assert seen == [[], [], [["0", "2"]], [["0", "2"]], [["0", "2"], ["1", "3", "5"]]]


def test_a_file_that_is_due_asks_for_a_checkpoint(tmp_path):
    run = Run(FileSink(tmp_path, roll_after=60))
    writer = run.writer(1)
    assert not writer.wants_checkpoint()
    run.now = 60
    assert writer.wants_checkpoint()
    checkpoint(writer, 1)
    run.now = 600
    assert not writer.wants_checkpoint()


@every_format
def test_files_are_cut_at_their_size_on_disk_and_named_in_order(tmp_path, format):
    chance = random.Random(1)
    records = [{"n": chance.randrange(10**6)} for _ in range(30_000)]
    write(records, FileSink(tmp_path, format=format, roll_size="20KB"), checkpoint_interval="5ms")
    *sizes, last = (path.stat().st_size for path in published(tmp_path))
    assert len(sizes) >= 4 and min(sizes) >= 20_000 and max(*sizes, last) < 30_000
    assert read(tmp_path, format) == records
    assert files_in(tmp_path) == published(tmp_path)


def test_many_checkpoints_make_one_row_group(tmp_path):
    run = Run(FileSink(tmp_path, format=Parquet(Number), roll_size="1MiB"))
    writer = run.writer()
    for number in range(20):
        run.write(writer, {"n": number})
        checkpoint(writer, number)
    writer.prepare_final(20)
    writer.commit(20)
    [file] = files_in(tmp_path)
    assert (pq.read_metadata(file).num_row_groups, pq.read_metadata(file).num_rows) == (1, 20)


@every_format
@pytest.mark.parametrize("seed", range(scaled(3, soak=100)))
def test_takeovers_at_any_point_and_parallelism_write_each_record_once(tmp_path, format, seed):
    out, taken = tmp_path / "out", tmp_path / "taken"
    taken.mkdir()

    def take_away():
        for path in published(out):
            path.rename(taken / f"part-{len(os.listdir(taken))}")  # noqa: PTH208

    size = 700 if isinstance(format, Parquet) else 90
    sink = FileSink(out, format=format, partition=by_three, roll_size=size, roll_after=1.5)
    count = run_with_takeovers(sink, seed, take_away, starts=8)
    assert sorted(numbers(taken, format)) == list(range(count))
    assert files_in(out) == []


def test_open_files_keep_their_format_when_the_job_changes_it(tmp_path):
    writer = Run(FileSink(tmp_path, format=Parquet(Number), roll_after=60)).writer({"n": 1})
    Run(FileSink(tmp_path), checkpoint(writer, 1))
    assert read(tmp_path / "*.parquet", Parquet(Number)) == [{"n": 1}]


def test_open_files_that_are_lost_stop_the_job(tmp_path):
    sink = FileSink(tmp_path, roll_after=60)
    prepared = checkpoint(Run(sink).writer(1), 1)
    shutil.rmtree(tmp_path / ".staging")
    with pytest.raises(ConnectorError, match=r"part-.* is neither in .* nor staged"):
        Run(sink, prepared)


def test_a_file_that_never_fills_does_not_make_staging_or_checkpoints_grow(tmp_path):
    sink = FileSink(tmp_path, partition=lambda n: {"busy": n > 0}, roll_size=1000)
    run = Run(sink)
    writer = run.writer(0)
    for number in range(1, 60):
        run.write(writer, *range(100 * number, 100 * number + 100))
        prepared = checkpoint(writer, number)
        assert sum(path.stat().st_size for path in files_in(tmp_path / ".staging")) < 4000
        assert len(prepared[0]) < 500
    Run(sink, prepared)
    assert published_records(tmp_path) == [0, *range(100, 6000)]


def test_live_partitions_hold_no_descriptor_and_none_of_their_records(tmp_path):
    live = scaled(1000, soak=10_000)
    sink = FileSink(tmp_path, partition=lambda record: {"key": record[0]}, roll_after="1h")
    run = Run(sink)
    writer, held_bytes = run.writer(), []
    descriptors = len(os.listdir("/dev/fd"))  # noqa: PTH208
    tracemalloc.start()
    for number in range(4):
        run.write(writer, *([key, number, "x" * 1000] for key in range(live)))
        prepared = checkpoint(writer, number)
        held_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(os.listdir("/dev/fd")) <= descriptors  # noqa: PTH208
    assert held_bytes[-1] - held_bytes[1] < 500 * live and len(prepared[0]) < 100 * live
    assert len(files_in(tmp_path)) == live + 4
    Run(sink, prepared)
    assert len(published(tmp_path)) == live
    assert sorted(record[:2] for record in published_records(tmp_path)) == [
        [key, number] for key in range(live) for number in range(4)
    ]


def test_the_oldest_file_is_closed_once_too_many_are_open(tmp_path):
    run = Run(FileSink(tmp_path, partition=lambda n: {"key": n}, roll_after="1h"))
    with closing(run.writer(*range(20_002))) as writer:
        checkpoint(writer, 1)
    assert sorted(published_records(tmp_path)) == [0, 1]


def test_a_file_that_grows_slowly_does_not_make_the_journal_endless(tmp_path):
    sink = FileSink(tmp_path, roll_after="1h")
    run = Run(sink)
    writer = run.writer()
    for number in range(1010):
        run.write(writer, number)
        prepared = checkpoint(writer, number)
    assert len(files_in(tmp_path / ".staging")) <= 1000
    Run(sink, prepared)
    assert published_records(tmp_path) == list(range(1010))


def test_lists_are_written_a_line_for_each_value(tmp_path):
    write([[1, 2], [3]], FileSink(tmp_path, format=JsonLines(int)))
    assert [(path.suffix, path.read_text()) for path in published(tmp_path)] == [
        (".jsonl", "1\n2\n3\n")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roll_size": "large"}, "roll_size must be a size"),
        ({"roll_size": 0}, "roll_size must be 1 byte to 2GiB"),
        ({"roll_size": "3GiB"}, "roll_size must be 1 byte to 2GiB"),
        ({"roll_after": 0}, "roll_after must be a duration"),
        ({"partition": "dt"}, "partition needs a function"),
        ({"format": Gzip(Parquet(Number))}, "drop Gzip"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(InvalidJob, match=message):
        FileSink("out", **arguments)
