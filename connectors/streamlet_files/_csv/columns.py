"""Matches a CSV header to a type's fields, and reads rows by it."""

import unicodedata
from collections.abc import Sequence

import msgspec
from msgspec import inspect

from streamlet_files._csv.cells import Notation, reading, unguarded
from streamlet_files._csv.dialect import DIALECTS, Dialect

MAX_COLUMNS = 4096
TOTALS = {"total", "totals", "grand total", "subtotal"}
_SHOWN_CHARS = 60

Fields = Sequence[inspect.Field] | None
"""A type's fields. Without a type, every column is a field of text."""


def _key(name: str) -> str:
    """`Unit Price`, `unit_price` and `unitPrice` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def _places(field: inspect.Field, names: Sequence[str]) -> list[int]:
    keys = {_key(field.name), _key(field.encode_name)} - {""}
    exact = [place for place, name in enumerate(names) if name == field.encode_name]
    return exact or [place for place, name in enumerate(names) if _key(name) in keys]


def fields_named(names: Sequence[str], fields: Fields) -> int:
    if fields is None:
        return sum(map(bool, names))
    keys = set(map(_key, names))
    return sum(bool({_key(field.name), _key(field.encode_name)} & keys) for field in fields)


def split_header(line: str, fields: Fields) -> tuple[Dialect, list[str]]:
    """The separator under which `line` names the most fields, and those names."""
    readings: list[tuple[Dialect, list[str]]] = []
    for dialect in DIALECTS:
        try:
            readings.append((dialect, dialect.cells(line)))
        except ValueError:
            continue
    return max(readings, key=lambda r: fields_named(r[1], fields), default=(DIALECTS[0], []))


class Columns:
    """One header, matched to a type's fields. `Csv` keeps it, and calls `read` for each row."""

    def __init__(
        self, header: str, fields: Fields, decimal: str | None, *, spreadsheet: bool
    ) -> None:
        self._spreadsheet = spreadsheet
        self.dialect, names = split_header(header, fields)
        while names and not names[-1]:
            names.pop()
        self.width = len(names)
        if self.width > MAX_COLUMNS:
            raise ValueError(f"the header is over the limit of {MAX_COLUMNS} columns: is this CSV?")
        if fields is None:
            names = [name or f"column {place}" for place, name in enumerate(names, 1)]
            fields = [inspect.Field(name, name, inspect.StrType()) for name in names]
        places = [(field, _places(field, names)) for field in fields]
        _check_header(names, places)
        # Semicolons are what spreadsheets write where the comma is the decimal point.
        plain_is_point = decimal == "." or (decimal is None and self.dialect.separator != ";")
        notation = Notation(decimal or ".,", plain_is_point)
        self._readers = [
            (found[0], names[found[0]], field, reading(field.type, notation))
            for field, found in places
            if found
        ]

    def read(self, row: str) -> dict[str, object]:
        cells = self.dialect.cells(row)
        if len(cells) != self.width and (len(cells) < self.width or any(cells[self.width :])):
            raise ValueError(
                f"the row has {len(cells)} cells and the header {self.width}: give each column "
                f"a cell, and quote any that holds {self.dialect.separator!r}"
            )
        if self._spreadsheet:
            cells = list(map(unguarded, cells))
        if cells[0].lower() in TOTALS and self._only_sums(cells):
            raise ValueError("the row holds totals, not a record: remove it, or drop bad records")
        values: dict[str, object] = {}
        for place, name, field, how in self._readers:
            if text := cells[place]:
                try:
                    values[field.encode_name] = how.parse(text)
                except (ValueError, msgspec.DecodeError) as error:
                    raise ValueError(f"column {name!r}: {text[:_SHOWN_CHARS]!r} {error}") from None
            elif how.empty is not msgspec.NODEFAULT:
                values[field.encode_name] = how.empty
            elif field.required:
                raise ValueError(
                    f"column {name!r} is empty: fill it, or give the field a default or `| None`"
                )
        return values

    def _only_sums(self, cells: Sequence[str]) -> bool:
        others = [(cells[place], how.numeric) for place, _, _, how in self._readers if place]
        words = [text for text, numeric in others if not numeric]
        return 0 < len(words) < len(others) and not any(words)


def _check_header(names: Sequence[str], places: Sequence[tuple[inspect.Field, list[int]]]) -> None:
    missing = [field.encode_name for field, found in places if field.required and not found]
    if missing or not any(found for _, found in places):
        wanted = missing or [field.encode_name for field, _ in places]
        raise ValueError(
            f"the header has no column for {', '.join(wanted)}: "
            "add it, or change the type (a field with a default may be left out)"
        )
    for field, found in places:
        if len(found) > 1:
            raise ValueError(
                f"columns {found[0] + 1} and {found[1] + 1} could both be {field.encode_name}: "
                f"rename one of them ({names[found[1]]!r})"
            )
