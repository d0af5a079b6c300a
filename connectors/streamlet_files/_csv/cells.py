"""Turns a cell's text into what its field's type can be built from, and back."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial

import msgspec
from msgspec import inspect

_NUMBERS = (inspect.IntType, inspect.FloatType, inspect.DecimalType)
_NESTED = (
    inspect.CollectionType,
    inspect.TupleType,
    inspect.DictType,
    inspect.StructType,
    inspect.DataclassType,
    inspect.TypedDictType,
    inspect.NamedTupleType,
)
_MAY_BE_EMPTY = (inspect.StrType, inspect.BytesType, inspect.AnyType)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/]([0-9]{2})[-/]([0-9]{2})([T ].+)?")
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)
_MAX_DIGITS = 400
# What a spreadsheet would run, in full width too. Apostrophes before it get one more, so that
# taking one off always gives the text back.
_FORMULA = re.compile(r"'*(?:\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])")


def _number_pattern(point: str, thousands: str) -> re.Pattern[str]:
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<mark>[{thousands} '\u2019\xa0\u202f])\d{{3}}(?:(?P=mark)\d{{3}})*"
    )
    return re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{point}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{point}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,3}})?"
    )


_NUMBER_BY_POINT = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True, slots=True)
class Notation:
    """What is known about how a file writes numbers."""

    points: str
    """The marks that may be its decimal point."""
    plain_is_point: bool
    """A number such as 1.234 has a decimal point, as the file gives no reason for doubt."""


@dataclass(frozen=True, slots=True)
class Reading:
    """How one field is read."""

    parse: Callable[[str], object]
    empty: object
    """What an empty cell stands for. `NODEFAULT` leaves the field out."""
    numeric: bool


def reading(kind: inspect.Type, notation: Notation) -> Reading:
    kinds = [_bare(member) for member in getattr(_bare(kind), "types", [kind])]
    present = [member for member in kinds if not isinstance(member, inspect.NoneType)]

    def holds_only(*classes: type | tuple[type, ...]) -> bool:
        return all(isinstance(member, classes) for member in present)

    parse: Callable[[str], object] = str
    if holds_only(inspect.FloatType):
        parse = partial(_float, notation)
    elif holds_only(inspect.IntType):
        parse = partial(_integer, notation)
    elif holds_only(_NUMBERS):
        parse = partial(_number, notation)
    elif holds_only(inspect.BoolType):
        parse = _boolean
    elif holds_only(inspect.DateTimeType):
        parse = _datetime
    elif holds_only(inspect.DateType):
        parse = _iso
    elif holds_only(_NESTED):
        parse = msgspec.json.decode
    empty: object = msgspec.NODEFAULT
    if len(present) < len(kinds):
        empty = None
    elif any(isinstance(member, _MAY_BE_EMPTY) for member in kinds):
        empty = ""
    return Reading(parse, empty, holds_only(_NUMBERS))


def text_of(value: object, point: str, *, spreadsheet: bool) -> str:
    if value is None or value is msgspec.UNSET:
        return ""
    if isinstance(value, float | Decimal):
        return str(value).replace(".", point)
    plain = msgspec.to_builtins(value)
    if not isinstance(plain, str):
        return msgspec.json.encode(plain).decode()
    return f"'{plain}" if spreadsheet and _FORMULA.match(plain) else plain


def unguarded(cell: str) -> str:
    """Without the apostrophe that `text_of` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def _number(notation: Notation, text: str) -> str:
    """The number as JSON would write it."""
    if len(text) > _MAX_DIGITS:
        raise ValueError(f"is longer than the {_MAX_DIGITS} digits that a number may have")
    if _NOT_FINITE.fullmatch(text):
        return text
    points = "." if notation.plain_is_point and "," not in text else notation.points
    readings = _readings(text, points) or _readings(text, notation.points)
    if not readings:
        raise ValueError("is not a number")
    if len(readings) > 1:
        raise ValueError(
            f"could be {' or '.join(sorted(readings))}: say which mark is the decimal point, "
            'with Csv(..., decimal=",") or decimal="."'
        )
    return readings.pop()


def _readings(text: str, points: str) -> set[str]:
    readings = set()
    for point in points:
        if match := _NUMBER_BY_POINT[point].fullmatch(text):
            sign = "" if match["sign"] in "+" else "-"
            whole = match["whole"].replace(match["mark"] or "_", "") or "0"
            digits = f"{sign}{whole}.{match['fraction'] or ''}{match['exponent'] or ''}"
            readings.add(str(Decimal(digits)))
    return readings


def _float(notation: Notation, text: str) -> float:
    if notation.plain_is_point and text.replace(".", "", 1).isdecimal():
        return float(text)
    number = _number(notation, text)
    if math.isinf(value := float(number)) and Decimal(number).is_finite():
        raise ValueError("is too large for a float")
    return value


def _integer(notation: Notation, text: str) -> int:
    if text.isdecimal():
        return int(text)
    number = Decimal(_number(notation, text))
    if not number.is_finite() or number != int(number):
        raise ValueError("is not a whole number")
    return int(number)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("is not true, false, yes, no, 1 or 0")
    return _BOOLEANS[text.lower()]


def _iso(text: str) -> str:
    if not (match := _YEAR_FIRST.fullmatch(text)):
        raise ValueError(
            "is not a date with the year first, such as 2024-01-31: "
            "for any other form, make the field a str and parse it in the job"
        )
    return "{}-{}-{}{}".format(*match.groups(""))


def _datetime(text: str) -> datetime:
    iso = _iso(text)
    try:
        return datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError("is not a time such as 2024-01-31T09:30:00Z") from None
