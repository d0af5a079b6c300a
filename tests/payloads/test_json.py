"""JSON as producers send it, and the objects that data teams already have."""

import subprocess
import sys
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
import numpy
import pydantic
import pytest

from streamlet import DeadLetterSource, Gzip, InvalidJob, Job, Json
from streamlet.testing import run
from tests.support.connectors import Log, Output, unused_sink, unused_source

BOM = b"\xef\xbb\xbf"


class Count(msgspec.Struct):
    x: int


class CountModel(pydantic.BaseModel):
    x: int


class Order(pydantic.BaseModel):
    kind: Literal["order"] = "order"
    order_id: int = pydantic.Field(alias="orderId", gt=0)
    at: datetime
    extra: Any = None


class Refund(pydantic.BaseModel):
    kind: Literal["refund"]


class Envelope(msgspec.Struct):
    order: Order


ORDER = b'{"kind":"order","orderId":7,"at":"2026-01-31T10:00:00Z","extra":null}'
AN_ORDER = Order(orderId=7, at=datetime(2026, 1, 31, 10, tzinfo=UTC))


def read(format, payloads):
    """The values that a job gets, and the messages of its dead letters."""
    job = Job("read")
    job.source(unused_source(format), id="in").sink(unused_sink(), id="out")
    outputs = run(job, {"in": payloads}, on_bad_record="dead-letter")
    return outputs["out"], [letter["error"]["message"] for letter in outputs.dead_letters]


@pytest.mark.parametrize("kind", [Any, Count, CountModel])
def test_a_byte_order_mark_is_skipped(kind, tmp_path):
    plain, format = b'{"x": 1}', Json(kind)
    job, output = Job("read"), Output(tmp_path / "out")
    source = Log(tmp_path / "in", format=format).append([plain] * 9 + [BOM + plain, plain])
    job.source(source, id="in").map(lambda v: v == format.decode(plain)).sink(output, id="out")
    job.run(checkpoints=tmp_path / "checkpoints")
    assert output.read() == [True] * 11


def test_many_byte_order_marks_are_a_bad_record():
    with pytest.raises(msgspec.DecodeError, match="invalid character"):
        Json().decode(BOM * 5000 + b"1")


@pytest.mark.parametrize("kind", [Any, Count, CountModel])
@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"x": NaN}', "NaN is not a JSON number"),
        (BOM + b'{"x": NaN}', "NaN is not a JSON number"),
        (b'{"x": 1, "y": [-Infinity]}', "Infinity is not a JSON number"),
        (rb'{"x": 1, "y": "\ud83d"}', r"\ud83d is a lone surrogate"),
        (rb'{"x": 1, "y": "\ud83d\ude00\uDE00 and more"}', r"\uDE00 is a lone surrogate"),
        (b'{"x": 1}{"x": 2}', "JsonLines"),
        (b'{"x": 1}\r\n{"x": 2}\r\n', "JsonLines"),
    ],
)
def test_a_bad_payload_has_its_cause_named(kind, payload, cause):
    values, (message,) = read(Json(kind), [payload, b'{"x": 5}'])
    assert cause in message
    assert len(values) == 1


@pytest.mark.parametrize(
    "payload",
    [rb'{"x": "\ud83d', rb'{"x": "\\ud83d", "y', b'{"x": "NaN", "y": ?}', b'{"x": 1}}', b""],
)
def test_no_cause_is_made_up(payload):
    with pytest.raises(msgspec.DecodeError) as ours:
        Json().decode(payload)
    with pytest.raises(msgspec.DecodeError) as theirs:
        msgspec.json.decode(payload)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize("kind", [Count, CountModel])
def test_only_a_lenient_format_converts_and_only_without_loss(kind):
    payloads = [b'{"x": 1001.0}', b'{"x": "7"}', b'{"x": 1.5}']
    assert read(Json(kind), payloads)[0] == []
    values, errors = read(Json(kind, strict=False), payloads)
    assert [repr(value.x) for value in values] == ["1001", "7"]
    assert len(errors) == 1


def test_a_lenient_format_keeps_a_model_as_strict_as_it_says():
    class Exact(pydantic.BaseModel, strict=True):
        x: int

    with pytest.raises(pydantic.ValidationError):
        Json(Exact, strict=False).decode(b'{"x": 1.0}')


@pytest.mark.parametrize(
    ("kind", "payload", "value"),
    [
        (Order, ORDER, AN_ORDER),
        (list[Order], b"[%b]" % ORDER, [AN_ORDER]),
        (Order | Refund, b'{"kind":"refund"}', Refund(kind="refund")),
        (Annotated[Order | Refund, pydantic.Field(discriminator="kind")], ORDER, AN_ORDER),
        (Envelope, b'{"order":%b}' % ORDER, Envelope(AN_ORDER)),
    ],
)
def test_a_model_is_read_and_written_back_as_it_came(kind, payload, value):
    assert Json(kind).decode(payload) == value
    assert Json(kind).encode(value) == Json().encode(value) == payload
    assert read(Gzip(Json(kind)), [value]) == ([value], [])


@pytest.mark.parametrize(("kind", "layout"), [(Order, b"%b"), (Envelope, b'{"order":%b}')])
def test_a_model_validates_its_records(kind, layout):
    _, (message,) = read(Json(kind), [layout % ORDER.replace(b"7", b"-7")])
    assert "orderId" in message
    assert "greater than 0" in message


def test_a_model_that_cannot_be_used_is_refused_with_the_job():
    class Unfinished(pydantic.BaseModel):
        x: "Missing"  # noqa: F821

    with pytest.raises(InvalidJob, match="Missing"):
        Json(Unfinished)
    with pytest.raises(InvalidJob, match="Json cannot decode"):
        Json(CountModel | Count)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (numpy.uint64(2**64 - 1), b"18446744073709551615"),
        (numpy.float32(1.5), b"1.5"),
        (numpy.float64("nan"), b"null"),
        (numpy.longdouble(2.5), b"2.5"),
        (numpy.bool_(True), b"true"),
        ({numpy.str_("a"): numpy.int8(-1)}, b'{"a":-1}'),
        (numpy.datetime64("2026-01-31T10:00:00.123456789"), b'"2026-01-31T10:00:00.123456"'),
        (numpy.datetime64("2026-01-31"), b'"2026-01-31"'),
        (numpy.datetime64("NaT", "ns"), b"null"),
        (numpy.timedelta64(3 * 10**9, "ns"), b'"PT3S"'),
        (numpy.array([[1, 2], [3, 4]]), b"[[1,2],[3,4]]"),
        (AN_ORDER.model_copy(update={"extra": numpy.int64(3)}), ORDER.replace(b"null", b"3")),
    ],
)
def test_numpy_values_are_written_as_plain_ones(value, text):
    assert Json().encode(value) == text


def test_other_objects_are_still_refused():
    with pytest.raises(TypeError, match="type Log is unsupported"):
        Json().encode([object.__new__(Log)])


def test_neither_library_is_imported():
    code = """if True:
        import contextlib, sys, streamlet
        streamlet.Json(list[int]).decode(b"[1]")
        with contextlib.suppress(TypeError):
            streamlet.Json().encode(object())
        assert not {"numpy", "pydantic"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_models_and_scalars_cross_workers_and_are_printed_and_replayed(streamlet):
    Log(streamlet.folder / "in").append([{"orderId": n} for n in range(20)])
    streamlet.write("""
        import numpy, pydantic
        from streamlet import Job, Json
        from tests.support.connectors import Log

        class Order(pydantic.BaseModel):
            id: int = pydantic.Field(alias="orderId")

        def even(pair, ctx):
            if pair[0].id % 2:
                raise ValueError("odd")
            yield f"{pair[0]!r} {pair[1]!r}"
            yield pair[0]

        job = Job("orders")
        orders = job.source(Log("in", format=Json(Order)), id="in")
        pairs = orders.map(lambda order: (order, numpy.float32(order.id)))
        pairs.key_by(lambda pair: pair[0].id).process(even, state=int, id="even").print()
    """)
    flags = ["--parallelism", "2", "--checkpoints", "ck", "--on-bad-record", "dead-letter"]
    printed = streamlet.run("submit", "job.py", *flags).stdout.splitlines()
    assert set(printed) == {
        line for n in range(0, 20, 2) for line in (f"Order(id={n}) np.float32({n}.0)", f"id={n}")
    }

    class Stored(pydantic.BaseModel):
        id: int = pydantic.Field(alias="orderId")

    job, output = Job("replay"), Output(streamlet.folder / "out")
    format = Json(tuple[Stored, float])
    letters = DeadLetterSource(streamlet.folder / "ck", step="even", format=format)
    job.source(letters, id="in").map(lambda pair: [pair[0].id, pair[1]]).sink(output, id="out")
    job.run(checkpoints=streamlet.folder / "replay")
    assert sorted(output.read()) == [[n, n] for n in range(1, 20, 2)]


class Link(pydantic.BaseModel):
    next: Any = None

    @pydantic.computed_field
    def broken(self) -> int:
        raise KeyError("no JSON for this one")


@pytest.mark.parametrize(("depth", "kept"), [(90, 1), (5000, 0)])
def test_a_deep_model_is_a_bad_record_and_any_other_crosses(depth, kept):
    def chain(_):
        link = None
        for _ in range(depth):
            link = Link(next=link)
        return link

    job = Job("deep")
    keyed = job.source(unused_source(), id="in").map(chain).key_by(lambda link: 1)
    keyed.process(lambda link, ctx: [1], state=int, id="one").sink(unused_sink(), id="out")
    outputs = run(job, {"in": {"a": [1], "b": [1]}}, parallelism=2, on_bad_record="drop")
    assert outputs["out"] == [1, 1] * kept


def test_a_model_that_cannot_be_written_is_still_dead_lettered():
    job = Job("unwritable")
    job.source(unused_source(), id="in").map(lambda _: [Link.model_construct()]).map(sum).discard()
    (letter,) = run(job, {"in": [1]}, on_bad_record="dead-letter").dead_letters
    assert letter["encoding"] == "repr"


@pytest.mark.parametrize(("encoding", "text"), [("ascii", r"caf\xe9"), ("utf-8", "café")])
def test_print_escapes_what_the_locale_lacks(streamlet, encoding, text):
    Log(streamlet.folder / "in").append(["café"])
    streamlet.write("""
        from streamlet import Job
        from tests.support.connectors import Log

        job = Job("print")
        job.source(Log("in"), id="in").map(lambda text: text + "\\ud83d").print()
    """)
    done = streamlet.run("submit", "job.py", env={"PYTHONIOENCODING": encoding})
    assert done.stdout == text + "\\ud83d\n"
