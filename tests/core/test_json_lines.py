import msgspec
import pytest

from streamlet import Gzip, InvalidJob, Job, JsonLines
from streamlet.testing import run
from tests.support.connectors import unused_sink, unused_source


class Event(msgspec.Struct):
    at: int


@pytest.mark.parametrize(
    "payload",
    [
        b'{"at":10}\n{"at":70}\n',
        b'{"at":10}{"at":70}',
        b'\r\n{"at":10}\r\n\r\n  {"at":70}  ',
        b'{\n  "at": 10\n}\n{\n  "at": 70\n}',
        b'\xef\xbb\xbf{"at":10,"note":"}{\\n"}\n{"at":70}',
    ],
)
def test_values_may_be_on_lines_or_end_to_end(payload):
    assert JsonLines(Event).decode(payload) == [Event(10), Event(70)]


def test_what_is_written_reads_back():
    format = Gzip(JsonLines())
    for values in ([], [None], [1, 2, "a\nb", [3], {"a": {}}]):
        assert format.decode(format.encode(values)) == values
    assert JsonLines().encode([1, 2]) == b"1\n2\n"
    with pytest.raises(TypeError, match="writes a list, not dict"):
        JsonLines().encode({"a": 1})


def test_a_bad_value_makes_its_own_payload_a_dead_letter_and_never_joins_the_next():
    job = Job("j")
    job.source(unused_source(JsonLines(Event)), id="in").sink(unused_sink(), id="out")
    payloads = [b'{"at":', b"1}", b'{"at":2}{"at":3}', b'{"at":4}\n{"at":"x"}', b'{"at":5},']
    outputs = run(job, {"in": payloads}, on_bad_record="dead-letter")
    assert outputs["out"] == [[Event(2), Event(3)]]
    assert len(outputs.dead_letters) == 4
    assert "value 2 of 2: Expected `int`, got `str`" in str(outputs.dead_letters[2])


def test_a_type_that_json_refuses_is_refused():
    with pytest.raises(InvalidJob, match="cannot decode"):
        JsonLines(Job)
