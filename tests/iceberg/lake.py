"""A SQLite catalog whose commits a test can upset, and jobs that write to it."""

from pathlib import Path

import msgspec
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import IdentityTransform

from streamlet import Job, Json
from streamlet_iceberg import IcebergSink
from tests.support.connectors import Log

TABLE = "lake.events"
DIRECTORY = ".streamlet/j"


class Event(msgspec.Struct):
    n: int
    kind: str | None = None


EVENT = pa.schema([pa.field("n", pa.int64(), nullable=False), ("kind", pa.string())])


BY_KIND = [("kind", IdentityTransform())]


class Lake(SqlCatalog):
    """Each of `faults` takes the place of one commit of a sink's files, which it is handed."""

    def __init__(self, **properties):
        self.faults = []
        folder = Path.cwd()
        local = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"{folder}/warehouse"}
        super().__init__("lake", **local | properties)

    def commit_table(self, table, requirements, updates):
        def commit():
            return SqlCatalog.commit_table(self, table, requirements, updates)

        adds_files = any(update.action == "add-snapshot" for update in updates)
        return self.faults.pop(0)(commit) if self.faults and adds_files else commit()

    def create(self, schema=EVENT, *, partitions=BY_KIND, **options):
        self.create_namespace_if_not_exists("lake")
        with self.create_table(TABLE, schema, **options).update_spec() as spec:
            for column, transform in partitions:
                spec.add_field(column, transform)
        return self

    @property
    def table(self):
        """As another writer has it, whose commits meet no fault."""
        return SqlCatalog(self.name, **self.properties).load_table(TABLE)

    def numbers(self, row_filter="true"):
        return sorted(self.table.scan(row_filter).to_arrow()["n"].to_pylist())

    def append(self, number, **options):
        self.table.append(pa.Table.from_pylist([{"n": number}], EVENT), **options)

    def sink(self, type=Event):
        return IcebergSink(TABLE, catalog=lambda: self, type=type)

    def write(self, numbers=(), **options):
        """Adds events to the input, and runs the job to its end. A second call resumes it."""
        log = Log("in", format=Json(Event)).append(Event(n, "ab"[n % 2]) for n in numbers)
        job = Job("j")
        job.source(log, id="in").sink(self.sink(), id="out")
        job.run(max_restarts=0, **options)

    def write_records(self, type, records, **options):
        """Records as a function made them, which no format has checked."""
        job = Job("j", **options)
        indexes = job.source(Log("in").append(range(len(records))), id="in")
        indexes.map(records.__getitem__).sink(self.sink(type), id="out")
        job.run(max_restarts=0)
