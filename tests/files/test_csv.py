"""`Csv` as a format: cells to fields, and back."""

import csv
import dataclasses
import enum
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlet import InvalidJob
from streamlet_files import Csv


class Size(enum.Enum):
    SMALL = "S"


def cell(kind, text, separator=",", **options):
    row = msgspec.defstruct("Row", [("id", int), ("value", kind)])
    payload = f'id{separator}value\n1{separator}"{text}"'
    return Csv(row, **options).decode(payload.encode()).value


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (float, "12,5", 12.5),
        (float, "0,125", 0.125),
        (float, "1.234", 1.234),
        (float, "1.234,5", 1234.5),
        (float, "1,234.5", 1234.5),
        (float, "1\xa0234,5", 1234.5),
        (float, "1.234.567", 1234567),
        (float, "\u2212.5", -0.5),
        (int, "007", 7),
        (int, "+12.0", 12),
        (int, "1,234,567", 1234567),
        (int, "12345678901234567891.0", 12345678901234567891),
        (Decimal, "19,90", Decimal("19.90")),
        (Annotated[float, msgspec.Meta(gt=0, title="x")] | None, "1,5", 1.5),
        (int | None, "", None),
        (str, "", ""),
        (str, "007", "007"),
        (bool, "TRUE", True),
        (bool, "No", False),
        (date, "2024/01/31", date(2024, 1, 31)),
        (datetime, "2024-01-31 10:30+01:00", datetime(2024, 1, 31, 9, 30, tzinfo=UTC)),
        (Size, "S", Size.SMALL),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (list[int], "[1, 2]", [1, 2]),
    ],
)
def test_a_cell_is_read_as_its_fields_type(kind, text, value):
    assert cell(kind, text) == value


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (float, "n/a", "'n/a' is not a number"),
        (float, "1,23,4", "is not a number"),
        (float, "", "is empty"),
        (float, "1e999", "is too large"),
        (int, "2.5", "is not a whole number"),
        (int, "1e999999999", "is not a number"),
        (Decimal, "1_0", "is not a number"),
        (bool, "maybe", "is not true, false"),
        (date, "01/02/2024", "is not a date with the year first"),
        (datetime, "45322.5", "is not a date with the year first"),
        (datetime, "1701011200000", "is not a date with the year first"),
    ],
)
def test_a_cell_that_cannot_be_read_names_its_column_and_the_cause(kind, text, cause):
    with pytest.raises(ValueError, match=f"column 'value'.*{cause}"):
        cell(kind, text)


@pytest.mark.parametrize(("text", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_number_with_two_readings_needs_the_decimal_point_named(text, separator):
    with pytest.raises(ValueError, match=r"could be 1\.234 or 1234: .*decimal="):
        cell(float, text, separator)
    point, other = (",", ".") if "," in text else (".", ",")
    assert cell(float, text, separator, decimal=point) == 1.234
    assert cell(float, text, separator, decimal=other) == 1234


class Sale(msgspec.Struct, rename="camel"):
    shop_name: str
    clerk: str
    amount: float = 1.0


def test_a_default_fills_an_empty_cell_or_a_missing_column():
    assert Csv(Sale).decode(b"shopName,clerk,amount\na,b,") == Sale("a", "b", 1.0)
    assert Csv(Sale).decode(b"shop_name,clerk\na,b") == Sale("a", "b", 1.0)


def test_a_row_of_totals_is_not_taken_for_a_record():
    assert Csv(Sale).decode(b"Total,Ann,5") == Sale("Total", "Ann", 5)
    with pytest.raises(ValueError, match="holds totals"):
        Csv(Sale).decode(b"Total,,5")


@dataclasses.dataclass
class Everything:
    text: str
    whole: int
    real: float
    exact: Decimal
    flag: bool
    at: datetime
    maybe: int | None
    tags: list[str]
    raw: bytes


@given(
    st.builds(
        Everything,
        real=st.floats(allow_nan=False),
        exact=st.decimals(-(10**9), 10**9, places=3),
        at=st.datetimes(timezones=st.just(UTC)),
    ),
    st.sampled_from([None, ".", ","]),
)
def test_what_is_written_reads_back_the_same(record, decimal):
    format = Csv(Everything, decimal=decimal)
    assert format.decode(format.encode(record)) == record


class Pair(TypedDict):
    left: int
    right: str


def test_a_dict_is_written_by_its_keys_and_checked():
    assert Csv(Pair).encode({"right": "a,b", "left": 1}) == b'1,"a,b"'
    with pytest.raises(msgspec.ValidationError, match="right"):
        Csv(Pair).encode({"left": 1})


class Point(NamedTuple):
    x: int


@pytest.mark.parametrize("kind", [int, list[str], Point, Sale | None, object()])
def test_a_type_with_no_columns_is_refused(kind):
    with pytest.raises(InvalidJob, match="Csv cannot read"):
        Csv(kind)


@pytest.mark.parametrize("text", ["=1+2", "@SUM(A1)", "+1", "-A1", "\t=1", " =1", "\uff1d1", "'=1"])
def test_for_a_spreadsheet_a_formula_stays_text_and_a_number_a_number(text):
    pair, format = {"left": -1, "right": text}, Csv(Pair, spreadsheet=True)
    assert list(csv.reader([format.encode(pair).decode()])) == [["-1", f"'{text}"]]
    assert format.decode(format.encode(pair)) == pair
    assert list(csv.reader([Csv(Pair).encode(pair).decode()])) == [["-1", text]]


@given(st.text("'= a-\n"))
def test_any_text_comes_back_from_a_spreadsheets_file(text):
    pair, format = {"left": 1, "right": text}, Csv(Pair, spreadsheet=True)
    assert format.decode(format.encode(pair)) == pair
