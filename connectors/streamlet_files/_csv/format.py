"""CSV as a format."""

from functools import lru_cache
from typing import Any, Generic, Literal, get_origin, overload

import msgspec
from msgspec import inspect
from typing_extensions import TypeForm, TypeVar

from streamlet import InvalidJob, WindowResult
from streamlet_files._csv.cells import text_of
from streamlet_files._csv.columns import Columns, Fields
from streamlet_files._csv.dialect import join

T = TypeVar("T", default=dict[str, str])

_MAX_CACHED_HEADERS = 64
_WITH_FIELDS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)


class Csv(Generic[T]):
    """Rows as instances of `type`, matched to its fields by the header. Without one, dicts of text.

    A payload is a header line and one row, so that it can be read again away from its file, or
    one row alone with its cells in the order of the fields. `decimal` is the decimal point; without
    it, either mark is read, and a number that could be read both ways is a bad record.
    With `spreadsheet`, text that would run as a formula has an apostrophe before it in the file.
    """

    @overload
    def __init__(self: "Csv[dict[str, str]]", *, spreadsheet: bool = False) -> None: ...

    @overload
    def __init__(
        self,
        type: TypeForm[T],
        *,
        decimal: Literal[".", ","] | None = None,
        spreadsheet: bool = False,
    ) -> None: ...

    def __init__(
        self,
        type: Any = Any,
        *,
        decimal: Literal[".", ","] | None = None,
        spreadsheet: bool = False,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise InvalidJob(f'Csv\'s decimal must be "." or ",", not {decimal!r}')
        self._type = type
        self._decimal = decimal
        self._spreadsheet = spreadsheet
        self._fields = _fields_of(type)
        self._header = self._row([field.encode_name for field in self._fields or ()])
        self._columns = lru_cache(_MAX_CACHED_HEADERS)(self._match)

    def decode(self, payload: bytes, /) -> T:
        try:
            text = payload.decode().rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise ValueError(
                f"byte {payload[error.start]:#x} is not UTF-8: save the file as UTF-8"
            ) from None
        header, _, row = text.partition("\n")
        if not row or header.count('"') % 2:  # Any line break is inside a cell's quotes.
            if self._fields is None:
                raise ValueError("a row with no header needs a type: use Csv(YourType)")
            header, row = self._header, text
        values = self._columns(header).read(row)
        record: T = msgspec.convert(values, self._type, strict=False)
        return record

    def encode(self, value: T, /) -> bytes:
        if self._fields is None:
            raise TypeError("Csv needs a type to know its columns: use Csv(YourType)")
        record = msgspec.convert(value, self._type, from_attributes=True)
        if isinstance(record, WindowResult) and record.early:
            raise InvalidJob(
                "Csv(WindowResult) has no column to tell an early result from a final one: "
                "map each to a type of your own that has one, or filter the early ones out"
            )
        if isinstance(record, dict):
            cells = [record.get(field.name) for field in self._fields]
        else:
            cells = [getattr(record, field.name) for field in self._fields]
        return self._row(cells).encode()

    def _row(self, cells: list[Any]) -> str:
        point = self._decimal or "."
        return join([text_of(cell, point, spreadsheet=self._spreadsheet) for cell in cells])

    def _match(self, header: str) -> Columns:
        return Columns(header, self._fields, self._decimal, spreadsheet=self._spreadsheet)


def _fields_of(type: Any) -> Fields:
    if type in (Any, dict, dict[str, str], dict[str, Any]):
        return None
    try:
        kind = inspect.type_info(type)
    except (TypeError, NameError) as error:
        raise InvalidJob(f"Csv cannot read {type!r}: {error}") from None
    if not isinstance(kind, _WITH_FIELDS) or not kind.fields or getattr(kind, "array_like", False):
        raise InvalidJob(
            f"Csv cannot read {type!r}: use a msgspec.Struct, a dataclass or a TypedDict, "
            "with a field for each column"
        )
    if (get_origin(type) or type) is WindowResult:  # Its files keep their four columns.
        return [field for field in kind.fields if field.name != "early"]
    return kind.fields
