"""CSV's syntax.

The standard `csv` module cannot say where a row lies in the file, nor whether a cell's spaces
were inside its quotes, and its size limit is one setting for the whole process.
"""

import re

_OPEN = r' *+"(?:[^"]++|"")*+'
_NEEDS_QUOTES = re.compile(r'[,"\r\n]|\A\s|\s\Z')


class Dialect:
    """The patterns for one separator: they find rows in bytes, and `cells` splits a row."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        mark = re.escape(separator)
        cell = rf'{_OPEN}" *+|(?! *+")[^{mark}\r\n]*+'
        line_end = r"(?:\r\n?|\n|\Z)"
        self._cell = re.compile(rf"({cell})(?:{mark}|(\Z))")
        self.row = re.compile(rf"(?:{cell})(?:{mark}(?:{cell}))*+{line_end}".encode())
        self.blank_row = re.compile(rf'(?:[ \t{mark}]|""(?!"))*+{line_end}'.encode())
        self.up_to_bad_quote = re.compile(rf"(?:(?:{cell}){mark})*+{_OPEN}".encode())

    def cells(self, row: str) -> list[str]:
        """Spaces around a cell are dropped, unless they are inside its quotes."""
        if '"' not in row:
            return list(map(str.strip, row.split(self.separator)))
        cells: list[str] = []
        at = 0
        while match := self._cell.match(row, at):
            cell = match[1].strip(" ")
            cells.append(cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell.strip())
            if match[2] is not None:
                return cells
            at = match.end()
        raise ValueError(
            f'the quotes of cell {len(cells) + 1} do not enclose it: write a quote in a cell as ""'
        )


DIALECTS = tuple(map(Dialect, ",;\t|"))


def join(cells: list[str]) -> str:
    return ",".join(map(_quoted, cells)) or '""'


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
