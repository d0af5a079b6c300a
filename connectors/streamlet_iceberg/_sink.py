"""The sink as a job names it. The modules that need the extra are imported only once it is used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from typing_extensions import TypeVar

from streamlet import InvalidJob
from streamlet.connector import Recovery, Sink, SinkContext, Writer

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

T = TypeVar("T", contravariant=True, default=Any)


class IcebergSink(Sink[T]):
    """Appends records of `type` to `table`, in one snapshot for each checkpoint that has any.

    `catalog` is a name in pyiceberg's configuration, or a function that loads a catalog. The table
    must exist, with a column for each field of `type`.
    """

    transactional = True

    def __init__(
        self, table: str, *, catalog: "str | Callable[[], Catalog]", type: type[T]
    ) -> None:
        try:
            import_module("pyiceberg.io.pyarrow")
        except ImportError as error:
            raise InvalidJob(
                f"IcebergSink needs {error.name}, which comes with: "
                'pip install "streamlet[iceberg]"'
            ) from None
        from streamlet_files._parquet.tables import Tables

        if not isinstance(table, str) or "." not in table or "" in table.split("."):
            raise InvalidJob(f'IcebergSink\'s table is a name such as "lake.events", not {table!r}')
        if not (callable(catalog) or (isinstance(catalog, str) and catalog)):
            raise InvalidJob(
                "IcebergSink's catalog is a name or a function that loads one, not a "
                f"{catalog.__class__.__name__}: each worker loads its own, and the sandbox none"
            )
        self._table = table
        self._catalog = catalog
        self._tables = Tables(type, "IcebergSink")

    def recover(self, recovery: Recovery) -> None:
        from streamlet_iceberg._catalog import Destination
        from streamlet_iceberg._commits import Committer
        from streamlet_iceberg._rows import Rows

        destination = Destination(self._table, self._catalog)
        self._committer = Committer(destination, recovery.context)
        self._committer.recover(recovery)
        Rows(self._tables, destination, destination.load().metadata)  # Refuses a misfit.
        self._committer.start(recovery.prepared)

    def open(self, context: SinkContext) -> Writer[T]:
        from streamlet_iceberg._catalog import Destination
        from streamlet_iceberg._writer import IcebergWriter

        return IcebergWriter(Destination(self._table, self._catalog), self._tables, context)

    def commit_all(self, checkpoint: int, prepared: Mapping[int, bytes]) -> None:
        self._committer.commit(prepared)
