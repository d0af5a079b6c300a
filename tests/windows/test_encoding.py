"""A final result is written as the first release wrote it, before results could be early."""

from datetime import UTC, datetime

import msgspec
import pytest

from streamlet import InvalidJob, Json, Tumbling, WindowResult
from streamlet.testing import run
from streamlet_files import Csv
from streamlet_kafka import Avro
from tests.kafka.registry import registry
from tests.windows.support import counting

__all__ = ["registry"]

FINAL = WindowResult("a", *(datetime.fromtimestamp(at, UTC) for at in (0, 10)), 3)
EARLY = msgspec.structs.replace(FINAL, early=True)
JSON = b'{"key":"a","start":"1970-01-01T00:00:00Z","end":"1970-01-01T00:00:10Z","value":3}'
ROW = b"a,1970-01-01T00:00:00Z,1970-01-01T00:00:10Z,3"


def test_json_and_print_name_early_only_where_it_is_true():
    format = Json(WindowResult[str, int])
    assert format.encode(FINAL) == JSON and str(FINAL).endswith(", value=3)")
    assert format.encode(EARLY) == JSON[:-1] + b',"early":true}'
    assert [format.decode(format.encode(r)) for r in (FINAL, EARLY)] == [FINAL, EARLY]


def test_a_local_day_is_written_with_its_offsets():
    [day] = run(counting(Tumbling(86400, zone="Asia/Kolkata")), {"in": [["a", 0]]})["out"]
    assert b'"start":"1970-01-01T00:00:00+05:30"' in Json().encode(day)


@pytest.mark.parametrize("kind", [WindowResult, WindowResult[str, int]])
def test_csv_has_four_columns_and_so_refuses_an_early_result(kind):
    assert Csv(kind).encode(FINAL) == ROW
    assert Csv(kind).decode(ROW).end == FINAL.end
    with pytest.raises(InvalidJob, match="map each to a type of your own"):
        Csv(kind).encode(EARLY)


def test_avro_writes_early_only_where_the_schema_has_it(registry):
    def avro(*more):
        at = {"type": "long", "logicalType": "timestamp-millis"}
        types = {"key": "string", "start": at, "end": at, "value": "long"}
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        schema = {"type": "record", "name": "Count", "fields": [*fields, *more]}
        return Avro(WindowResult[str, int], schema=schema, subject=f"counts-{len(more)}")

    assert avro().encode(FINAL)[5:] == b"\x02a\x00\xa0\x9c\x01\x06"
    format = avro({"name": "early", "type": "boolean", "default": False})
    assert [format.decode(format.encode(r)) for r in (FINAL, EARLY)] == [FINAL, EARLY]


def test_a_late_records_dead_letter_names_its_time_and_the_watermark():
    [letter] = run(counting(Tumbling(10)), {"in": [["a", 10], ["a", 9]]}).dead_letters
    assert letter["error"]["message"] == (
        "its time, 1970-01-01T00:00:09+00:00, is in a window that closed before "
        "1970-01-01T00:00:10+00:00: raise max_delay, or read .late"
    )
