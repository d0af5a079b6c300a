"""Finds a CSV file's header, and its rows."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from itertools import accumulate
from typing import Any

import msgspec

from streamlet_files._csv.columns import TOTALS, fields_named, split_header
from streamlet_files._csv.dialect import DIALECTS
from streamlet_files._csv.format import Csv
from streamlet_files._source.layout import (
    Cut,
    Layout,
    Lines,
    Span,
    Unreadable,
    count_lines,
    whole_lines,
)

MAX_TITLE_LINES = 50
# Every payload repeats the header, so short rows could otherwise make a cut many times its data.
_MAX_CUT_BYTES = 4 * 2**20
_REST_OF_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?")
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
_TOTALS = re.compile(rf'[ "]*(?:{"|".join(sorted(TOTALS))})'.encode(), re.IGNORECASE)
_TWO_ROWS = "join them into one row that names each column"
_NOT_A_HEADER = re.compile(rb"#[^,;\t|]|sep=.\s*\Z")


def csv_layout(head: bytes, format: Csv[Any]) -> Layout:
    """The header is the first row that names the most fields. Those above it are a title."""
    rows = _first_rows(head)
    if not rows:
        return Lines()
    lines = [b" ".join(head[start:end].splitlines()) for start, end in rows]
    scores = [_score(line, format) for line in lines]
    best = scores.index(max(scores))
    if format._fields is None and best and _is_as_wide(lines[best - 1], lines[best]):
        if _is_text(_cells(lines[best])):
            raise Unreadable(
                rows[best - 1][0],
                "this could be the header or a title: give each column a name that does not "
                "begin with #, remove the title, or use Csv(YourType)",
            )
        best -= 1
    if _is_split(lines, best, format):
        raise Unreadable(rows[best][0], f"the header is spread over two rows: {_TWO_ROWS}")
    try:
        layout = _Rows(lines[best], rows[best][1], format)
    except UnicodeDecodeError:
        raise Unreadable(rows[best][0], "the header is not UTF-8: save the file so") from None
    except ValueError as error:
        raise Unreadable(rows[best][0], str(error)) from None
    for (start, _), line in zip(rows[:best], lines, strict=False):
        if layout.is_full_record(line):
            raise Unreadable(
                start, "this could be a record or a title: put the header above it, or remove it"
            )
    # With no names to go by, only the row below tells a header from a value with a comma in it.
    below = b"".join(lines[best + 1 : best + 2])
    if format._fields is None and any(scores[:best]) and layout.separator not in below:
        raise Unreadable(
            rows[best][0],
            "this could be the header, or a record of a file with one column: "
            "quote the record, remove the title above the header, or use Csv(YourType)",
        )
    return layout


def _first_rows(head: bytes) -> list[Span]:
    """Where each of the first lines starts, and where a row that starts there would end."""
    lines = head.splitlines(keepends=True)
    rows = []
    for start, line in zip(accumulate(map(len, lines), initial=0), lines, strict=False):
        if not any(dialect.blank_row.fullmatch(line) for dialect in DIALECTS):
            ends = [row.end() for dialect in DIALECTS if (row := dialect.row.match(head, start))]
            rows.append((start, max(ends, default=start + len(line))))
        if len(rows) > MAX_TITLE_LINES:
            break
    return rows


def _score(line: bytes, format: Csv[Any]) -> int:
    _, names = split_header(line.decode(errors="replace"), format._fields)
    named = fields_named(names, format._fields)
    if format._fields is not None:
        return named
    # With no names to look for, the first row of several cells is the header.
    return 0 if _NOT_A_HEADER.match(line) else min(named, 2)


def _cells(line: bytes) -> list[str]:
    return split_header(line.decode(errors="replace"), None)[1]


def _is_split(lines: list[bytes], header: int, format: Csv[Any]) -> bool:
    """Whether the header lacks names that are in the row beside it, as merged cells cause."""
    dialect, names = split_header(lines[header].decode(errors="replace"), format._fields)
    rows = {}
    for at in {max(header - 1, 0), header + 1, header + 2} & {*range(len(lines))} - {header}:
        with suppress(ValueError):
            rows[at - header] = dialect.cells(lines[at].decode(errors="replace"))
    if format._fields is not None:
        needed = [field for field in format._fields if field.required]
        with_next = (fields_named([*names, *rows.get(side, ())], needed) for side in (-1, 1))
        if fields_named(names, needed) < len(needed) == max(with_next):
            return True
    below, record = rows.get(1, []), rows.get(2, [])
    # Rows that are wider only by a separator in unquoted text leave no empty cell in either.
    has_gap = "" in names or "" in below
    return has_gap and _is_text(below) and _width(names) < min(_width(below), _width(record))


def _is_text(cells: list[str]) -> bool:
    return not any(map(_NUMBER.fullmatch, cells))


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _is_as_wide(above: bytes, row: bytes) -> bool:
    """A title ends in empty cells. A header may begin with one, as pandas writes it, or with #."""
    names = _cells(above)
    return len(names) == len(_cells(row)) and bool(names[-1]) and not above.startswith(b"sep=")


class _Rows(Layout):
    """The rows below a header. Each payload is the header, and then one row."""

    if_too_long = "is a quote left open?"

    def __init__(self, header: bytes, start: int, format: Csv[Any]) -> None:
        self.start = start
        self._header = header
        self._format = format
        self._columns = format._columns(header.decode())
        self._dialect = self._columns.dialect
        self.separator = self._dialect.separator.encode()
        # Files that were joined end to end repeat their header. In one column it may be a value.
        self._repeats = [BOM_UTF8 + header, *[header] * (self._columns.width > 1)]
        # An odd quote in the header would make `Csv` take it for the start of a row.
        if header.count(b'"') % 2:
            raise ValueError('the header has a lone quote: enclose that name, and write it as ""')

    def is_full_record(self, row: bytes) -> bool:
        try:
            self._format.decode(self._header + b"\n" + row)
        except (ValueError, msgspec.ValidationError):
            return False
        filled = sum(map(bool, self._dialect.cells(row.decode())))
        return filled >= self._columns.width and not _NOT_A_HEADER.match(row)

    def cut(self, data: bytes, *, first: bool, last: bool) -> Cut:
        data = whole_lines(data, last=last)
        prefix = self._header + b"\n"
        payloads: list[bytes] = []
        spans: list[Span] = []
        doubts: list[tuple[int, str]] = []
        start = 0
        while start < len(data) and len(payloads) * len(prefix) < _MAX_CUT_BYTES:
            match = self._dialect.row.match(data, start)
            if match is None and start:
                break  # The rows before it go first.
            end = match.end() if match else self._end_of_bad_row(data, last=last)
            if not end:
                break
            row = data[start:end].rstrip(b"\r\n")
            if row not in self._repeats and not self._dialect.blank_row.match(row):
                is_first = first and not payloads
                if self._format._fields is None and (doubt := self._doubt(row, is_first=is_first)):
                    doubts.append((start, doubt))
                payloads.append(prefix + row)
                spans.append((start, end))
            start = end
        return Cut(payloads, start, lambda: spans, doubts)

    def _doubt(self, row: bytes, *, is_first: bool) -> str | None:
        """With no type, any row is a record. The job may filter it, so it gets only a warning."""
        if not (is_first or _TOTALS.match(row)):
            return None
        try:
            label, *cells = self._dialect.cells(row.decode())
        except ValueError:
            return None
        filled = list(filter(None, cells))
        if label.lower().rstrip(":") in TOTALS and not _is_text(filled):
            return "this row seems to hold totals, and is read as a record: filter it, or remove it"
        names = _cells(self._header)[1:]
        fills_a_gap = any(cell and not name for name, cell in zip(names, cells, strict=False))
        holds_units = not label and 2 * len(filled) <= len(cells)
        if is_first and (fills_a_gap or holds_units) and _is_text([label, *cells]):
            return f"this is read as a record, but if the header has two rows, {_TWO_ROWS}"
        return None

    def _end_of_bad_row(self, data: bytes, *, last: bool) -> int:
        """A quote that goes wrong within its line spoils one record. Zero asks for more data."""
        opened = self._dialect.up_to_bad_quote.match(data)
        reach = opened.end() if opened else 0
        if reach == len(data) and not last:
            return 0
        if count_lines(data[:reach].rstrip(b"\r\n")):
            raise Unreadable(
                0,
                "a quote opens a cell and is not closed at a cell's end, so the lines after it "
                'could be its text or rows: close it, and write a quote in a cell as ""',
            )
        rest = _REST_OF_LINE.match(data, reach)
        return rest.end() if rest else reach
