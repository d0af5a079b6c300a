"""Under `--sandbox`, a temporary directory takes the place of S3."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.processes import ROOT

COPYING = """
    import msgspec
    from streamlet import Gzip, Job, Json
    from streamlet_files import Csv, FileSink, FileSource, Parquet

    class Row(msgspec.Struct):
        n: int

    job = Job("copy")
    for name, format in [("json", Gzip(Json(Row))), ("csv", Csv(Row)), ("parquet", Parquet(Row))]:
        source = FileSource(f"s3://bucket/{name}/*/*", format=format, watch=1)
        sink = FileSink(f"s3://bucket/{name}-out", format=format, roll_after="1h")
        job.source(source, id=name).sink(sink, id=f"{name}-out")
"""


def test_the_example_writes_to_no_bucket_and_leaves_nothing_behind(streamlet, tmp_path):
    (tmp_path / "tmp").mkdir()
    feed = ["--feed", f"clicks={ROOT}/examples/clicks.jsonl"]
    command = [ROOT / "examples/stream_to_lake.py", "--sandbox", *feed, "--", "s3://bucket/clicks"]
    run = streamlet.run("submit", *command, env={"TMPDIR": str(tmp_path / "tmp")})
    assert 'S3 folder "s3://bucket/clicks": 7 records in 1 file\n  dt=' in run.stdout
    assert '.parquet: {"user":"u1","page":"/",' in run.stdout
    assert "not redirected" not in run.stderr
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.fixture
def submit(streamlet, tmp_path):
    (tmp_path / "rows.csv").write_text("n\n1\n2\n")
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "rows.parquet")

    def submit(code=0, **files):
        feeds = [f"--feed=s3://bucket/{name}={file}" for name, file in files.items()]
        return streamlet.run("submit", streamlet.write(COPYING), "--sandbox", *feeds, code=code)

    return submit


def test_a_source_in_s3_is_fed_in_its_own_format_and_ends(submit):
    shown = submit(json="rows.parquet", csv="rows.csv", parquet="rows.csv").stdout.splitlines()
    assert [line.rpartition(": ")[2] for line in shown] == [
        *["2 records in 1 file", "1", "2"],
        *["2 records in 1 file", '{"n":1}', '{"n":2}'] * 2,
    ]


def test_a_bad_record_cannot_be_fed_as_parquet(submit, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"n": 1}\n{"n": "one"}\n')
    log = submit(parquet="bad.jsonl", code=2).stderr
    assert "bad.jsonl, line 2" in log and "no Parquet file can hold a bad record" in log
