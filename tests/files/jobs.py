"""Small jobs and readers that the file tests share."""

import gzip
import json
import tempfile
from pathlib import Path

import duckdb

from streamlet import Drop, Job, Json
from streamlet_files import FileSource


def read(pattern, format=None, *, into=None, on_failure=None, **options):
    """What a job reads from `pattern`. Without `checkpoints`, it starts afresh."""
    records = [] if into is None else into
    job = Job("read", on_failure=on_failure)
    source = FileSource(pattern, format=format or Json())
    job.source(source, id="in").map(records.append).discard()
    with tempfile.TemporaryDirectory() as fresh:
        job.run(**{"checkpoints": fresh, **options})
    return records


def read_past_failures(pattern, format=None):
    failures = []
    records = read(pattern, format, on_failure=lambda failure: failures.append(failure) or Drop())
    return records, failures


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def published(folder):
    return sorted(folder.rglob("part-*"))


def published_records(folder):
    """Read without Streamlet, in the order of the files' names."""
    records = []
    for path in published(folder):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        records += map(json.loads, data.splitlines())
    return records


def write(records, sink, *, on_failure=None, **options):
    """Run a job that gives `records` to `sink`."""
    with tempfile.TemporaryDirectory() as fresh:
        Path(fresh, "in").write_text(json_lines(range(len(records))))
        job = Job("write", on_failure=on_failure)
        numbers = job.source(FileSource(Path(fresh, "in")), id="in")
        numbers.map(records.__getitem__).sink(sink, id="out")
        job.run(checkpoints=Path(fresh, "checkpoints"), **options)


def write_past_failures(records, sink):
    failures = []
    write(records, sink, on_failure=lambda failure: failures.append(failure) or Drop())
    return failures


def query(sql, *parameters):
    """Ask DuckDB, which by default would download what it lacks."""
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        return database.execute(sql, parameters).fetchall()


def files_in(folder):
    """All of them, hidden ones too."""
    return sorted(path for path in folder.rglob("*") if path.is_file())
