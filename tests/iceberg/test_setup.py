"""Arguments, catalogs, the sandbox, and the limits of a writer."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from streamlet import InvalidJob, Job, JobFailed
from streamlet_iceberg import IcebergSink
from tests.iceberg.lake import DIRECTORY, TABLE, Event, Lake
from tests.support.connectors import Log
from tests.support.directories import positions
from tests.support.processes import ROOT


def run_into(catalog):
    job = Job("j")
    sink = IcebergSink(TABLE, catalog=catalog, type=Event)
    job.source(Log("in").append([1]), id="in").map(Event).sink(sink, id="out")
    job.run(max_restarts=0)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"table": "events"}, 'a name such as "lake.events"'),
        ({"table": "lake."}, "a name such as"),
        ({"table": ("lake", "events")}, "a name such as"),
        ({"catalog": None}, "a name or a function that loads one, not a NoneType"),
        ({"type": dict}, "IcebergSink cannot hold"),
    ],
)
def test_wrong_arguments_are_refused(wrong, message):
    with pytest.raises(InvalidJob, match=message):
        IcebergSink(**{"table": TABLE, "catalog": "lake", "type": Event} | wrong)


def test_a_catalog_that_is_loaded_already_is_refused(lake):
    with pytest.raises(InvalidJob, match="not a Lake: each worker loads its own"):
        IcebergSink(TABLE, catalog=lake, type=Event)


@pytest.mark.parametrize("module", ["pyiceberg", "pyarrow"])
def test_without_the_extra_the_package_and_its_stand_in_load_and_say_what_to_install(module):
    code = f"""
import sys
sys.modules["{module}"] = None
from streamlet_iceberg._sandbox import IcebergSink, IcebergStandIn
assert not IcebergStandIn().serves(None)
IcebergSink("lake.events", catalog="lake", type=dict)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'which comes with: pip install "streamlet[iceberg]"' in done.stderr


def failing_catalog():
    raise ValueError("cannot parse postgresql://me:s3cr@t@db/lake")


@pytest.mark.parametrize(
    ("catalog", "message"),
    [
        ("unheard-of", "cannot load the catalog .* PYICEBERG_CATALOG__UNHEARD-OF__URI"),
        (lambda: None, "returned a NoneType, not a Catalog"),
        (failing_catalog, r"postgresql://me:\*\*\*@db/lake"),
        (Lake, 'catalog "lake" has no table "lake.events": create it'),
    ],
)
def test_a_catalog_or_a_table_that_is_not_there_ends_the_job_at_the_start(lake, catalog, message):
    with pytest.raises(JobFailed, match=message):
        run_into(catalog)


def test_a_server_other_than_aws_gets_a_region_so_that_aws_is_not_asked_for_one(lake):
    lake.create()  # Its warehouse is a folder, so nothing is asked in any case.
    catalog = Lake(**{"s3.endpoint": "http://127.0.0.1:1"})
    run_into(lambda: catalog)
    assert catalog.load_table(TABLE).io.properties["s3.region"] == "us-east-1"


class FullDisk(PyArrowFileIO):
    def new_output(self, location):
        if location.endswith(".parquet"):
            raise OSError("no space left")
        return super().new_output(location)


def test_no_checkpoint_passes_rows_whose_file_could_not_be_written(lake):
    lake.create()
    with pytest.raises(JobFailed, match=r"cannot write a file of .*no space left"):
        Lake(**{"py-io-impl": f"{__name__}.FullDisk"}).write(range(4))
    assert positions(DIRECTORY) == {"a": 0}
    lake.write()
    assert lake.numbers() == [0, 1, 2, 3]


class SlowFirstFile(PyArrowFileIO):
    """Holds the first data file back, so that the checkpoint finds it unfinished."""

    first, overtaken = threading.Semaphore(), threading.Event()

    def new_output(self, location):
        if location.endswith(".parquet"):
            if self.first.acquire(blocking=False):
                self.overtaken.wait(3)
            else:
                self.overtaken.set()
        return super().new_output(location)


def test_rows_go_to_files_before_the_checkpoint_once_they_are_many(lake):
    text = "x" * 2**20
    lake.create(partitions=())
    slow = Lake(**{"py-io-impl": f"{__name__}.SlowFirstFile"})
    slow.write_records(Event, [Event(n, text) for n in range(80)])
    [snapshot] = lake.table.snapshots()
    assert snapshot.summary["added-data-files"] == "2"
    assert sorted(lake.table.scan().select("n").to_arrow()["n"].to_pylist()) == list(range(80))


def test_two_workers_share_one_snapshot_in_a_catalog_that_is_named(lake, streamlet):
    lake.create()
    Log("in").append(range(5), "a").append(range(5, 10), "b")
    streamlet.write(
        """
        from streamlet import Job
        from streamlet_iceberg import IcebergSink
        from tests.iceberg.lake import Event, Log

        job = Job("j")
        events = job.source(Log("in"), id="in").map(Event)
        events.sink(IcebergSink("lake.events", catalog="lake", type=Event), id="out")
        """
    )
    env = {"PYICEBERG_CATALOG__LAKE__URI": lake.properties["uri"]}
    streamlet.run("submit", "job.py", "--parallelism", 2, env=env)
    [snapshot] = lake.table.snapshots()
    assert snapshot.summary["added-data-files"] == "2"
    assert lake.numbers() == list(range(10))


def test_the_sandbox_runs_the_example_and_never_loads_its_catalog(streamlet, tmp_path):
    feed = f"clicks={ROOT}/examples/clicks.jsonl"
    run = streamlet.run("submit", ROOT / "examples/iceberg_clicks.py", "--sandbox", "--feed", feed)
    assert 'Iceberg table "lake.clicks": 7 records\n  {"user":"u1","page":"/",' in run.stdout
    assert "not redirected" not in run.stderr
    assert [path.name for path in Path(tmp_path).iterdir()] == ["logs"]
