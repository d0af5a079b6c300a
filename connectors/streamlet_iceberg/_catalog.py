"""Loads a sink's table, and sorts the errors of catalogs and warehouses."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import Table

from streamlet import TransientError
from streamlet.connector import ConnectorError

SANDBOX = "STREAMLET_SANDBOX_ICEBERG"

# Each catalog's driver has its own errors for an outage, so any other error is taken for one.
_LASTING = (
    AttributeError,
    FileNotFoundError,
    ImportError,
    LookupError,
    NameError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    TypeError,
    ValueError,
    exceptions.BadRequestError,
    exceptions.ForbiddenError,
    exceptions.NoSuchPropertyException,
    exceptions.NotInstalledError,
    exceptions.OAuthError,
    exceptions.UnauthorizedError,
)
_DENIED = re.compile("ACCESS_DENIED|AccessDenied")
_PASSWORD = re.compile(r"(://[^\s/:@]*:)\S*@")


class Destination:
    """One table, through a catalog that is loaded at its first use. Its methods block."""

    def __init__(self, name: str, catalog: str | Callable[[], Catalog]) -> None:
        self.name = name
        self._given = catalog
        self._catalog: Catalog | None = None

    def __str__(self) -> str:
        return f'Iceberg table "{self.name}"'

    def load(self) -> Table:
        """The table as it is now, with fresh credentials where the catalog hands them out."""
        with explained(f"cannot load the catalog of {self}"):
            catalog = self._catalog = self._catalog or self._load_catalog()
        with explained(f"cannot load {self}"):
            try:
                table = catalog.load_table(self.name)
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                raise ConnectorError(
                    f'catalog "{catalog.name}" has no table "{self.name}": create it, '
                    "with a column for each field of the sink's type"
                ) from None
        _name_a_region(table.io.properties)
        return table

    def _load_catalog(self) -> Catalog:
        if folder := os.environ.get(SANDBOX):
            return sandbox_catalog(folder)
        catalog = self._given() if callable(self._given) else load_catalog(self._given)
        if not isinstance(catalog, Catalog):
            raise TypeError(f"the function returned a {type(catalog).__name__}, not a Catalog")
        _name_a_region(catalog.properties)
        return catalog


def sandbox_catalog(folder: str) -> Catalog:
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("sandbox", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder)


def _name_a_region(properties: dict[str, str]) -> None:
    """Without a region pyiceberg asks AWS about the bucket, even if it is on another server."""
    if "s3.endpoint" in properties and "client.region" not in properties:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        properties.setdefault("s3.region", region or "us-east-1")


@contextmanager
def explained(trouble: str) -> Iterator[None]:
    """Turn any error into a `TransientError` or a `ConnectorError` that begins with `trouble`."""
    try:
        yield
    except (ConnectorError, TransientError, MemoryError):
        raise
    except Exception as error:
        cause = _PASSWORD.sub(r"\1***@", str(error).partition("\n")[0])
        is_lasting = isinstance(error, _LASTING) or _DENIED.search(cause)
        kind = ConnectorError if is_lasting else TransientError
        raise kind(f"{trouble}: {type(error).__name__}: {cause}") from None
