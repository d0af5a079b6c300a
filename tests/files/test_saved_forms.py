"""Files as people save them read like clean ones, or are refused with the place and the cause."""

import gzip
import json
import zipfile
from codecs import BOM_UTF8, BOM_UTF16_BE

import msgspec
import pytest

from streamlet import Gzip, JobFailed, Json, Text
from streamlet_files import Csv
from tests.files.jobs import json_lines, read, read_past_failures


class Item(msgspec.Struct):
    item_name: str
    price: float


ITEMS = [Item("Zoë's tea", 2.5), Item("表", 10.0)]
PLAIN = msgspec.to_builtins(ITEMS)
CLEAN = {
    "json": (Json(Item), json_lines(PLAIN), ITEMS),
    "csv": (Csv(Item), "item_name,price\nZoë's tea,2.5\n表,10\n", ITEMS),
    "text": (Text(), " Zoë's tea\n表\n", [" Zoë's tea", "表"]),
}
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "blank-lines": lambda text: f"\n{text}".replace("\n", "\n  \n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzipped-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", CLEAN)
def test_encoding_packing_and_line_ends_make_no_difference(file, kind, saved):
    format, text, records = CLEAN[kind]
    assert read(file(SAVED[saved](text)), format) == records


@pytest.mark.parametrize("kind", CLEAN)
def test_files_joined_end_to_end_read_as_both(file, kind):
    format, text, records = CLEAN[kind]
    assert read(file(2 * (BOM_UTF8 + text.encode())), format) == 2 * records


@pytest.mark.parametrize("kind", CLEAN)
def test_an_empty_file_has_no_records(file, kind):
    assert read(file(""), CLEAN[kind][0]) == []


def test_a_gzip_format_means_that_the_whole_file_is_gzipped(file):
    assert read(file(gzip.compress(json_lines(PLAIN).encode())), Gzip(Json(Item))) == ITEMS


@pytest.mark.parametrize(
    "text",
    [
        "item_name;price\nZoë's tea;2,5\n表;10\n",
        "item_name\tprice\nZoë's tea\t2.5\n表\t10\n",
        "item_name|price\nZoë's tea|2.5\n表|1E+01\n",
        "sep=;\nitem_name;price\nZoë's tea;2.5\n表;10\n",
        "Price list,\n,\n# Exported: today, by hand\nitem_name,price\nZoë's tea,2.5\n表,10\n",
        "price\nitem_name,price\nZoë's tea,2.5\n表,10\n",
        "ITEM NAME , Price\n Zoë's tea , 2.5\n表, 10\n",
        '"Item\nname","price"\n"Zoë\'s tea" , "2,5"\n"",""\n"表","10"\n',
        ",price,remarks,itemName,\n0,2.5,fine,Zoë's tea,\n1,10,,表,\n,,,,\n",
    ],
)
def test_separators_titles_and_header_spelling_make_no_difference(file, text):
    assert read(file(text), Csv(Item)) == ITEMS


def test_quotes_keep_line_breaks_separators_and_spaces(file):
    text = 'item_name,price\n" a,\r\n\n""b""",1\n5" nail,2\n'
    assert read(file(text), Csv(Item)) == [Item(' a,\r\n\n"b"', 1), Item('5" nail', 2)]


def test_without_a_type_rows_are_dicts_of_text(file):
    text = "Report\n# by me, today\n;Name;Price\n0;tea;2,5\n"
    assert read(file(text), Csv()) == [{"column 1": "0", "Name": "tea", "Price": "2,5"}]


@pytest.mark.parametrize("format", [Json(Item), Json()])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(PLAIN),
        json.dumps(PLAIN, indent=2, ensure_ascii=False) + "\n",
        json.dumps(PLAIN).replace("]", ",]"),
        "\n".join(json.dumps(item, indent=2) for item in PLAIN),
    ],
)
def test_a_json_array_or_indented_objects_read_like_lines(file, text, format):
    assert msgspec.to_builtins(read(file(text), format)) == PLAIN


@pytest.mark.parametrize(
    ("text", "format", "records"),
    [
        ("[1, 2]\n[3]\n", Json(), [[1, 2], [3]]),
        ("[1, 2]\n", Json(list[int]), [[1, 2]]),
        ("[1, 2]\n", Json(int), [1, 2]),
        ("[[1], [2]]", Json(list[int]), [[1], [2]]),
        ("[]", Json(), []),
        ("[1, 2]\n", Text(), ["[1, 2]"]),
    ],
)
def test_records_that_are_arrays_are_told_from_an_array_of_records(file, text, format, records):
    assert read(file(text), format) == records


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("\n[1, 2]\n", Json(), "line 2: this array could be one record or many"),
        ('[\n{"a": 1},\n{"a": oops},\n{"a": 3}]', Json(), "line 3: the JSON is broken"),
        ('[\n{"a": 1},\n{"a": 2}', Json(), "line 3: the JSON is broken or unfinished"),
        ('[\n{"a": 1}\n]\n{"a": 2}', Json(), "line 4: .*more follows the array's end"),
        ("[" * 100_000, Json(), "line 1: the JSON is nested too deeply"),
        ("Title\nitem_name,cost\ntea,1\n", Csv(Item), "line 2: the header has no column for price"),
        ("tea,1\nmilk,2\n", Csv(Item), "line 1: the header has no column for item_name, price"),
        ("item_name,Price,PRICE\n", Csv(Item), "line 1: columns 2 and 3 could both be price"),
        ("a,b,a\n1,2,3\n", Csv(), "line 1: columns 1 and 3 could both be a"),
        ("name\nann\nbo; cy\ndi\n", Csv(), "line 3: this could be the header, or a record"),
        ("name\nann\nbo|cy\n", Csv(), "line 3: this could be the header, or a record"),
        ("#id,name\na,b\nc,d\n", Csv(), "line 1: this could be the header or a title"),
        ("a," * 100_000, Csv(), "line 1: the header is over the limit of 4096 columns"),
        ("tea,1\nitem_name,price\n", Csv(Item), "line 1: this could be a record or a title"),
        ('item_name,price\na,1\n"b,2\nc,3\n', Csv(Item), "line 3: a quote opens a cell"),
        ('item_name,price\n"b,2\nc,3\n"d",4\n', Csv(Item), "line 2: a quote opens a cell"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_is_refused_even_where_bad_records_are_dropped(
    file, text, format, message
):
    with pytest.raises(JobFailed, match=f"data, {message}"):
        read(file(text), format, on_bad_record="drop")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"a\n" * 1000)[:-9], "is a damaged or unfinished gzip file"),
        ("a\n".encode("utf-16-le"), "is not text, or is UTF-16 with no byte-order mark"),
        ("a\n".encode("utf-16") + b"b", "begins as utf-16"),
    ],
    ids=["cut-gzip", "unmarked-utf-16", "cut-utf-16"],
)
def test_a_damaged_file_is_refused(file, content, message):
    with pytest.raises(JobFailed, match=f"data {message}"):
        read(file(content), Text(), on_bad_record="drop")


def test_a_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "prices.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(JobFailed, match=r"prices\.xlsx is not text"):
        read(tmp_path / "prices.xlsx", Csv(Item))


@pytest.mark.parametrize(
    ("format", "start", "bad", "end", "line", "cause"),
    [
        (Json(int), b"1\r\n\r\n", b"{oops", b"\r\n2\r\n", 3, "Expected `int`"),
        (Json(int), b"[\n1,\n\n", b'"x"', b",\n2]", 4, "Expected `int`"),
        (Text(), b"a\n", b"caf\xe9", b"\nb\n", 2, "utf-8"),
        (Csv(Item), b'item_name,price\n"a\nb",1\n', b"c,2,5", b"\nd,3", 4, "3 cells"),
        (Csv(Item), b"item_name,price\na,1\n", b"c", b"\nd,3", 3, "1 cell"),
        (Csv(Item), b"item_name,price\na,1\n", b'"c" x,2', b"\nd,3", 3, "quotes of cell 1"),
        (Csv(Item), b"item_name,price\na,1\n", b"caf\xe9,2", b"\nd,3", 3, "save the file as UTF-8"),
    ],
)
def test_a_bad_record_reaches_the_handler_alone_with_its_file_and_line(
    file, format, start, bad, end, line, cause
):
    path = file(start + bad + end)
    records, [failure] = read_past_failures(path, format)
    assert len(records) == 2
    assert failure.record.removeprefix(b"item_name,price\n") == bad
    assert (failure.origin.split, failure.origin.position) == (str(path), f"line {line}")
    assert cause in str(failure.error)


@pytest.mark.parametrize(
    ("format", "start"),
    [(Json(), b"1\n"), (Text(), b"a\n"), (Json(), b'[\n"'), (Csv(Item), b'item_name,price\n"')],
)
def test_a_record_over_the_limit_is_refused_without_reading_to_its_end(file, format, start):
    # It unpacks to 64 GiB, so the test would time out if it were all read.
    endless = gzip.compress(start) + gzip.compress(b"x" * 2**24) * 2**12
    with pytest.raises(JobFailed, match=r"data, line [12]: the record is over the limit of 16 MiB"):
        read(file(endless), format)


def test_a_record_just_under_the_limit_is_read(file):
    line = "x" * (16 * 2**20 - 1)
    assert read(file(f"a\n{line}\nb\n"), Text()) == ["a", line, "b"]


@pytest.mark.parametrize("first", ["", "#id", "# of items"])
def test_a_header_whose_first_name_is_blank_or_a_number_sign_is_no_title(file, first):
    rows = read(file(f"{first},price\n0,1.5\n1,2.5\n"), Csv())
    assert [row["price"] for row in rows] == ["1.5", "2.5"]


def test_in_one_column_a_value_may_equal_the_header(file):
    assert read(file("word\na\nword\n"), Csv()) == [{"word": "a"}, {"word": "word"}]


@pytest.mark.parametrize(
    "text",
    [
        '{"a":1}{"a":"}{"}{"a":3}',
        '{"a":1}\n{"a":"}{"} {"a":3}\r\n',
        '\ufeff{"a":1}{"a":"}{"}\n\n{"a":3}',
    ],
)
def test_objects_end_to_end_read_like_lines(file, text):
    assert read(file(text)) == [{"a": 1}, {"a": "}{"}, {"a": 3}]


def test_objects_end_to_end_may_fill_a_line_of_any_length(file):
    record = {"a": "x" * 100_000}
    assert read(file(json.dumps(record) * 200)) == [record] * 200


def test_what_is_broken_among_objects_end_to_end_spoils_only_the_rest_of_its_line(file):
    records, [failure] = read_past_failures(file('{"a":1}\n{"a":2}{oops}{"a":3}\n{"a":4}{"a":5}'))
    assert [record["a"] for record in records] == [1, 2, 4, 5]
    assert (failure.record, failure.origin.position) == (b'{oops}{"a":3}', "line 2")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('shop,sales\na,1\n\nb,2\n"Total:",3\n', "line 5: this row seems to hold totals"),
        ("shop,sales,,note\n,Q1,Q2,\na,1,2,\nb,3,4,\n", "line 2: this is read as a record, but if"),
        ("shop,day,sales\n,,$\na,1,2\nb,3,4\n", "line 2: this is read as a record, but if"),
        ("shop,sales\nTotally,1\nTotal,none\nb,2\n", None),
    ],
)
def test_without_a_type_a_doubtful_row_is_a_record_with_a_warning(file, caplog, text, warning):
    assert len(read(file(text), Csv())) == 3
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [f"data, {warning}" in message for message in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("shop,sales,\n,Q1,Q2\na,1,2\n", Csv()),
        (",2025,,2026,\nshop,units,price,units,price\na,1,2,3,4\n", Csv()),
        ("item name,per unit,\n,cost,price\ntea,1,2\n", Csv(Item)),
    ],
)
def test_a_header_of_two_rows_is_refused_as_such(file, text, format):
    with pytest.raises(JobFailed, match="data, line 1: the header is spread over two rows"):
        read(file(text), format)


def test_rows_with_an_unquoted_comma_are_not_taken_for_a_second_header(file):
    text = "name,city\nSmith, Ann,Paris\nRossi, Leo,Rome\nKim,Seoul\n"
    records, failures = read_past_failures(file(text), Csv())
    assert (records, len(failures)) == ([{"name": "Kim", "city": "Seoul"}], 2)
