"""What fuzzing has found, and a check that its targets still fit the code."""

import re
import zlib
from contextlib import closing

import pyarrow as pa
import pytest

from streamlet import InvalidJob, Job, JobFailed, MapState
from streamlet._state.rows import KeyRow, Rows, pack_row
from streamlet._watch.contents import read_contents
from streamlet.connector import ConnectorError, Split, size_bytes
from streamlet.testing import run
from streamlet_files import FileSource, Parquet
from streamlet_kafka import GlueAvro, KafkaSink, KafkaSource
from tests.files.runs import Run
from tests.formats.sealing import sealed
from tests.fuzz import files, kinesis, lake, layers, payloads, stored
from tests.fuzz.targets import MODULES, targets_in


@pytest.mark.parametrize("module", MODULES)
def test_a_target_takes_its_samples_whole_and_cut_short(module):
    for target, samples in targets_in(module).values():
        assert samples
        for sample in samples[:: len(samples) // 4 + 1]:
            target(sample)
            target(sample[: len(sample) // 2])


@pytest.mark.parametrize(
    "headers",
    [b"\x01a\x07\x00\x01\xff", b"\x01a\x63", b"\x01a\x07\x00"],
    ids=["not UTF-8", "unknown type", "cut short"],
)
def test_an_event_with_malformed_headers_only_breaks_its_subscription(headers):
    with pytest.raises(kinesis.Unavailable):
        kinesis.events_of(kinesis.frame(headers, kinesis.PAGE)).next()


def test_inspect_names_a_manifest_that_misdescribes_its_state():
    body = stored.body_of(stored.MANIFEST).replace(b"Session(30)", b"Tumbling(30)")
    store = stored.directory({stored.MANIFEST: sealed(body)})
    with pytest.raises(JobFailed, match=r"manifest\.json is damaged"):
        read_contents(store, None, step=None, key=None, limit=1)


def test_the_file_targets_cross_the_edges_of_blocks():
    for length in range(8):
        files.text_file(b"a" * length + b"\r\nb" * 5)


def test_an_unchanged_json_file_resumes_where_one_value_touches_the_next():
    files.json_file(b'{\n "a": 1\n}[2]')


@pytest.mark.parametrize("size", ["1\N{KELVIN SIGN}iB", "1K\N{LATIN SMALL LETTER DOTLESS I}B"])
def test_a_letter_that_only_folds_to_a_unit_is_no_size(size):
    with pytest.raises(InvalidJob, match="it must be a size"):
        size_bytes(size, "it")


def test_an_int_too_long_for_a_key_of_a_map_is_a_bad_record():
    def enter(bits, ctx):
        ctx.state[2**bits - 1] = bits
        yield len(ctx.state)

    job = Job("long")
    keyed = job.source(KafkaSource("in"), id="in").key_by(lambda _: 0)
    keyed.process(enter, state=MapState[int, int], id="map").sink(KafkaSink("out"), id="out")
    result = run(job, {"in": [127 * 8 + 1, 127 * 8]}, on_bad_record="dead-letter")
    assert result["out"] == [1]
    assert "at most 127 bytes" in str(result.dead_letters)


@pytest.mark.parametrize("sub", ["²", "9" * 38])
def test_a_lease_with_no_possible_subsequence_number_is_refused(sub):
    with pytest.raises(kinesis.Refused, match="has no checkpoint as KCL writes one"):
        kinesis.leases_in(f"shardId-0,49,{sub}")


@pytest.mark.parametrize(
    ("command", "row"),
    [
        *((command, b"\xc1\x95") for command in (layers.inspect, layers.plan, layers.resume)),
        (layers.resume, pack_row(KeyRow(b"", timers=[7]))),
    ],
)
def test_a_row_that_no_release_wrote_is_called_damaged(command, row):
    id = next(id for step, id, _ in layers.ROWS if step == "timers")
    with pytest.raises(JobFailed, match="is damaged"):
        command(layers.with_rows("timers", Rows([id], [row])))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"3\n", b"4\n"),
        lambda data: data[: data.rindex(b"\x030-")],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data.replace(b"0-0", b"0-\xff"),
        lambda data: data[:32] + b"\xff" * 8 + data[40:],
    ],
    ids=["a record", "a piece is missing", "cut short", "longer", "a name", "a length"],
)
def test_a_damaged_journal_publishes_nothing_until_it_is_put_back(tmp_path, damage):
    sink, prepared, segment = lake.crashed_with_a_journal(tmp_path)
    segment.write_bytes(damage(sound := segment.read_bytes()))
    with pytest.raises(ConnectorError, match="0-journal-1 is damaged"):
        Run(sink, prepared)
    assert not list(tmp_path.glob("odd=*"))
    [fenced] = tmp_path.glob(".staging/*/*/*journal*")
    fenced.write_bytes(sound)
    Run(sink, prepared)
    assert [file.read_text() for file in sorted(tmp_path.glob("odd=*/*"))] == ["2\n", "1\n3\n"]


def read_avro(body, format=payloads.GLUE):
    return payloads.in_sandbox(format.decode, payloads.ZLIB + zlib.compress(body))


def tree(depth):
    return b"\0\0\0\2" * (depth - 1) + b"\0\0\0\0"


def test_avro_that_nests_too_deeply_is_a_bad_record():
    assert str(read_avro(tree(60))).count("next") == 60
    for depth in (70, 199):
        with pytest.raises(ValueError, match=r"deeper than fastavro reads: .* 'fastavro<1\.15'"):
            read_avro(tree(depth))
    for depth in (200, 500_000):
        with pytest.raises(ValueError, match="nests over 200 levels deep"):
            read_avro(tree(depth))


@pytest.mark.parametrize("items", ["null", {"type": "null"}, payloads.NOTHING])
def test_an_avro_array_cannot_count_endless_items_of_no_size(items):
    format = GlueAvro(registry="r", schema={"type": "array", "items": items})
    assert len(read_avro(b"\x04\x05\0\0", format)) == 2 + 3
    with pytest.raises(ValueError, match="over 100,000 more items than it has bytes"):
        read_avro(b"\xfe\xff\x7f\0", format)


@pytest.mark.parametrize("kind", ["bytes", "fixed"])
def test_an_avro_decimal_has_a_largest_size(kind):
    def read(size, length):
        decimal = {"type": kind, "logicalType": "decimal", "precision": 9}
        sized = {"name": "Price", "size": size} if kind == "fixed" else {}
        format = GlueAvro(registry="r", schema=decimal | sized)
        return read_avro((b"" if sized else length) + bytes(size - 1) + b"\7", format)

    assert read(8192, b"\x80\x80\x01") == 7
    with pytest.raises(ValueError, match="a decimal takes over 8,192 bytes"):
        read(8193, b"\x82\x80\x01")


def first_read(tmp_path, **columns):
    data = lake.parquet_of(pa.table(columns), compression="zstd", store_schema=False)
    assert len(data) < 10_000
    return first_read_of(tmp_path, data)


def first_read_of(tmp_path, data):
    (file := tmp_path / "small.parquet").write_bytes(data)
    source = FileSource(file, format=Parquet(lake.Row))
    start = source.position_type()
    with closing(source.open(Split(str(file), start), start)) as reader:
        return reader.read().payloads


def repeated(count, size_bytes):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, count), ["x" * size_bytes])


@pytest.mark.parametrize("column", ["name", "tags"])
def test_a_text_that_parquet_stores_once_is_unpacked_a_few_rows_at_a_time(tmp_path, column):
    cells = repeated(2000, 2**16)
    if column == "tags":  # Its first rows are empty, and so say nothing of the rest.
        cells = pa.ListArray.from_arrays([0] * 50 + list(range(2001)), cells)
    assert 2**20 < sum(map(len, first_read(tmp_path, **{column: cells}))) < 17 * 2**20


def test_a_parquet_row_that_would_fill_the_memory_is_refused(tmp_path):
    tags = pa.ListArray.from_arrays([0, 300], repeated(300, 2**20))
    with pytest.raises(ConnectorError, match="unpack to 300 MiB each, over the limit of 256 MiB"):
        first_read(tmp_path, tags=tags)


def test_one_long_text_among_many_short_ones_does_not_count_for_each(tmp_path):
    tags = [["x" * 2**20, *["y"] * 300]]
    assert len(first_read(tmp_path, tags=tags)) == 1


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_with_no_dictionary_is_read(tmp_path, encoding):
    table = pa.table({"name": ["a", "ab"]})
    data = lake.parquet_of(table, use_dictionary=False, column_encoding=encoding)
    assert list(map(Parquet(lake.Row).decode, first_read_of(tmp_path, data))) == [
        lake.Row("a"),
        lake.Row("ab"),
    ]


def test_a_parquet_footer_that_contradicts_itself_is_called_damaged(tmp_path):
    sound = lake.parquet_of(pa.table({"name": ["a"]}), store_schema=False)
    # The column becomes a required one, though its statistics count its nulls.
    data, changes = re.subn(rb"%\x02(?=\x18\x04name)", b"%\0", sound)
    assert changes == 1
    with pytest.raises(ConnectorError, match="is not Parquet, or is damaged"):
        first_read_of(tmp_path, data)
