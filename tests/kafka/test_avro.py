"""The Avro format, against a loopback registry."""

import contextlib
import io
import json
import time
from datetime import UTC, datetime
from decimal import Decimal

import avro.io
import avro.schema
import msgspec
import numpy
import pytest

from streamlet import InvalidJob, Job, TransientError
from streamlet.connector import ConnectorError
from streamlet_kafka import Avro, KafkaSink
from tests.kafka.reading import mocked
from tests.kafka.registry import Registry, registry
from tests.servers.kafka import read_topic
from tests.support.waiting import wait_until

__all__ = ["mocked", "registry"]


def record(**fields):
    described = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": "Click", "fields": described}


CLICK = record(user="string", views="long")
ANN = {"user": "ann", "views": 3}
ANN_FRAMED = b"\x00\x00\x00\x00\x01\x06ann\x06"


class Click(msgspec.Struct):
    user: str
    views: int


def test_a_record_is_framed_with_the_id_that_its_subject_got(registry):
    registry.register("other", record(other="int"))

    payload = Avro(schema=CLICK, subject="clicks-value").encode(Click("ann", 3))

    assert registry.subjects["clicks-value"] == [CLICK]
    assert payload[:5] == b"\x00\x00\x00\x00\x02"
    apache_reader = avro.io.DatumReader(avro.schema.make_avsc_object(CLICK))
    assert apache_reader.read(avro.io.BinaryDecoder(io.BytesIO(payload[5:]))) == ANN


def test_a_schema_is_fetched_once_and_gives_dicts_or_a_type(registry):
    registry.register("clicks-value", CLICK)
    untyped, typed = Avro(), Avro(Click, registry=registry.url)
    assert registry.requests == 0

    assert [untyped.decode(ANN_FRAMED) for _ in range(3)] == [ANN] * 3
    assert typed.decode(ANN_FRAMED) == Click("ann", 3)
    assert registry.requests == 2


def test_logical_types_and_bytes_come_back_as_they_went(registry):
    class Sale(msgspec.Struct):
        at: datetime
        price: Decimal
        raw: bytes
        note: str | None

    schema = record(
        at={"type": "long", "logicalType": "timestamp-micros"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        raw="bytes",
        note=["null", "string"],
    )
    sales = Avro(Sale, schema=schema, subject="sales-value")
    sale = Sale(datetime(2024, 5, 1, 12, 0, 0, 7, tzinfo=UTC), Decimal("12.50"), b"\xff", None)

    assert sales.decode(sales.encode(sale)) == sale


def test_a_readers_schema_fills_in_what_an_older_writer_lacks(registry):
    registry.register("clicks-value", CLICK)
    newer = record(user="string")
    newer["fields"].append({"name": "page", "type": "string", "default": "/"})

    assert Avro(schema=newer).decode(ANN_FRAMED) == {"user": "ann", "page": "/"}


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"", "framing"),
        (b'{"user": "ann"}', "framing"),
        (b"\x01" + bytes(20), "framing"),
        (b"\x00\xff\xff\xff\xff\x00", "framing"),
        (ANN_FRAMED[:-2], None),
    ],
)
def test_bytes_that_are_not_a_record_blame_only_themselves(registry, payload, message):
    registry.register("clicks-value", CLICK)
    clicks = Avro()

    with pytest.raises((ValueError, EOFError), match=message):
        clicks.decode(payload)
    assert clicks.decode(ANN_FRAMED) == ANN


@pytest.mark.parametrize("value", [None, {"user": "ann"}, {"user": 1, "views": 1}])
def test_a_value_that_does_not_fit_the_schema_is_at_fault(registry, value):
    with pytest.raises((TypeError, ValueError)):
        Avro(schema=CLICK, subject="clicks-value").encode(value)


@pytest.mark.parametrize(
    "fault",
    [
        "drop",
        "hang",
        (503, b"try later"),
        (200, b"<html>a login page</html>"),
        (200, {}),
        (404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("method", "argument"), [("decode", ANN_FRAMED), ("encode", ANN)])
def test_a_registry_in_trouble_never_blames_the_record(registry, fault, method, argument):
    registry.register("clicks-value", CLICK)
    registry.faults = [fault]
    clicks = Avro(schema=CLICK, subject="clicks-value", config={"timeout": 0.2})

    with pytest.raises(TransientError, match=f"registry at {registry.url}"):
        getattr(clicks, method)(argument)


@pytest.mark.parametrize("status", [403, 409, 422])
def test_a_refusal_blames_the_destination_for_the_whole_batch(registry, status):
    registry.faults = [(status, {"error_code": status, "message": "no"})] * 2
    clicks = Avro(schema=CLICK, subject="clicks-value")

    for _ in range(2):
        with pytest.raises(ConnectorError, match=f"registry at {registry.url}"):
            clicks.encode(ANN)


def test_a_refusal_to_give_a_schema_blames_the_destination(registry):
    registry.faults = [(422, b"Unprocessable")]
    with pytest.raises(ConnectorError, match="422"):
        Avro().decode(ANN_FRAMED)


def test_a_record_with_no_fields_is_its_header_alone(registry):
    class Ping(msgspec.Struct, tag="Click"):
        pass

    assert Avro(schema=record(), subject="pings-value").encode(Ping()) == ANN_FRAMED[:5]
    assert Avro().decode(ANN_FRAMED[:5]) == Avro(schema=record()).decode(ANN_FRAMED[:5]) == {}
    assert Avro(Ping).decode(ANN_FRAMED[:5]) == Ping()


def test_numpy_numbers_are_written_as_plain_ones(registry):
    clicks = Avro(schema=CLICK, subject="clicks-value")
    assert clicks.encode({"user": numpy.str_("ann"), "views": numpy.int8(3)}) == ANN_FRAMED
    with pytest.raises(TypeError, match="datetime64"):
        clicks.encode({"user": "ann", "views": numpy.datetime64(3, "ns")})


def patiently(call, argument):
    """As a job would, try again after a transient error."""

    def attempt():
        with contextlib.suppress(TransientError):
            return [call(argument)]

    return wait_until(attempt, timeout_s=10)[0]


@pytest.mark.parametrize(
    "answer",
    [
        {"schema": json.dumps(CLICK)[:-9]},
        {"schema": json.dumps(record(user="Undefined"))},
        {"schema": json.dumps(record(user="double", views="double"))},
        {"schema": json.dumps(record(other="string"))},
        {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
    ],
    ids=["cut short", "invalid", "another layout", "other fields", "another language"],
)
def test_one_untrue_schema_blames_no_record(registry, answer):
    registry.register("clicks-value", CLICK)
    registry.faults = [(200, answer)]
    assert patiently(Avro(Click).decode, ANN_FRAMED) == Click("ann", 3)


def test_an_untrue_referenced_schema_blames_no_record(registry):
    registry.register("Click", CLICK)
    registry.register("clicks-value", ["null", "Click"], references=["Click"])
    registry.faults = [None, (200, {"id": 1, "subject": "Click", "version": 1})]
    assert patiently(Avro().decode, b"\x00\x00\x00\x00\x02\x02" + ANN_FRAMED[5:]) == ANN


@pytest.mark.parametrize("schema_id", ["1", -1, 2**40])
def test_an_impossible_id_blames_no_record(registry, schema_id):
    registry.faults = [(200, {"id": schema_id})]
    assert patiently(Avro(schema=CLICK, subject="clicks-value").encode, ANN) == ANN_FRAMED


def test_a_schema_is_confirmed_once_however_many_records_do_not_fit_it(registry):
    registry.register("clicks-value", CLICK)
    clicks = Avro()
    for _ in range(5):
        with pytest.raises(EOFError):
            clicks.decode(ANN_FRAMED[:-2])
    assert registry.requests == 2


def test_a_payload_in_another_language_is_at_fault(registry):
    registry.faults = [(200, {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"})] * 2
    with pytest.raises(ValueError, match="schema 1, which is PROTOBUF, not Avro"):
        Avro().decode(ANN_FRAMED)


def test_an_outage_does_not_count_as_time_in_which_an_id_was_unknown(registry, monkeypatch):
    clicks, now_s = Avro(), 0
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    registry.faults = [None, (503, b""), None]
    while registry.faults:
        with pytest.raises(TransientError):
            clicks.decode(ANN_FRAMED)
        now_s += 5


def test_a_login_that_has_worked_fails_the_job_only_once_it_stays_refused(registry, monkeypatch):
    registry.register("clicks-value", CLICK)
    clicks, now_s = Avro(schema=CLICK, subject="clicks-value"), 0
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    clicks.decode(ANN_FRAMED)
    registry.login = "app:changed"
    with pytest.raises(TransientError, match="401"):
        clicks.encode(ANN)

    now_s = 11
    with pytest.raises(ConnectorError, match=r"basic\.auth\.user\.info"):
        clicks.encode(ANN)


@pytest.mark.parametrize(
    ("schema", "value", "body"),
    [(record(), {}, b""), ('"bytes"', b"\xff", b"\xff"), ('"string"', "a", b"\x02a")],
)
def test_the_smallest_schemas_are_written_and_read(registry, schema, value, body):
    small = Avro(schema=schema, subject="small-value")
    assert small.encode(value) == ANN_FRAMED[:5] + body
    assert small.decode(ANN_FRAMED[:5] + body) == value


def test_a_replica_that_lags_behind_a_new_schema_blames_no_record(registry):
    clicks = Avro()
    with pytest.raises(TransientError, match="schema 1"):
        clicks.decode(ANN_FRAMED)

    registry.register("clicks-value", CLICK)
    assert clicks.decode(ANN_FRAMED) == ANN


def test_an_id_that_stays_unknown_is_refused_from_memory_for_a_while(registry, monkeypatch):
    clicks, now_s = Avro(), 0
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    with pytest.raises(TransientError):
        clicks.decode(ANN_FRAMED)

    now_s = 3
    for _ in range(5):
        with pytest.raises(ValueError, match=r"schema 1, which the schema registry at .* does not"):
            clicks.decode(ANN_FRAMED)
    assert registry.requests == 2

    registry.register("clicks-value", CLICK)
    now_s = 20
    assert clicks.decode(ANN_FRAMED) == ANN


def test_a_batch_does_not_wait_for_a_failing_registry_once_a_record(registry):
    registry.faults = [(503, b"")] * 1000
    clicks = Avro(schema=CLICK, subject="clicks-value")
    for _ in range(200):
        with pytest.raises(TransientError):
            clicks.encode(ANN)
    assert registry.requests < 100

    def encoded():
        with contextlib.suppress(TransientError):
            return clicks.encode(ANN)

    registry.faults = []
    assert wait_until(encoded) == ANN_FRAMED


def test_an_outage_drops_nothing_from_a_job_that_drops_bad_records(registry, mocked, tmp_path):
    registry.register("clicks-value", CLICK)
    source, sink = mocked.create(), mocked.create()
    mocked.write(source, [ANN_FRAMED, b"not avro", ANN_FRAMED])
    registry.faults = ["drop", None, (500, b"")]
    writing = Avro(schema=CLICK, subject="copy-value")
    job = Job("copy")
    job.source(mocked.source(source, format=Avro(Click)), id="in").sink(
        KafkaSink(sink, format=writing, bootstrap_servers=mocked.server.bootstrap_servers), id="out"
    )

    job.run(checkpoints=tmp_path, on_bad_record="drop")

    assert registry.faults == []
    written = read_topic(mocked.server.bootstrap_servers, sink)
    assert [message.value() for message in written] == [ANN_FRAMED] * 2


def test_a_login_goes_in_config_and_reaches_no_message(registry):
    registry.register("clicks-value", CLICK)
    registry.login = "app:right-secret"
    assert Avro(config={"basic.auth.user.info": registry.login}).decode(ANN_FRAMED) == ANN

    for wrong in (
        Avro(config={"basic.auth.user.info": "app:wrong-secret"}),
        Avro(registry=registry.url.replace("//", "//app:wrong-secret@")),
    ):
        with pytest.raises(ConnectorError, match=r"basic\.auth\.user\.info") as raised:
            wrong.decode(ANN_FRAMED)
        assert "wrong-secret" not in str(raised.value)


def test_registering_can_be_left_to_others(registry):
    options = {"schema": CLICK, "subject": "clicks", "config": {"auto.register.schemas": False}}
    with pytest.raises(ConnectorError, match="that the schema is registered"):
        Avro(**options).encode(ANN)
    assert registry.subjects == {}

    registry.register("clicks", CLICK)
    assert Avro(**options).encode(ANN) == ANN_FRAMED


def test_missing_settings_are_named_and_blame_no_record(monkeypatch):
    monkeypatch.delenv("SCHEMA_REGISTRY_URL", raising=False)
    with pytest.raises(ConnectorError, match="set SCHEMA_REGISTRY_URL"):
        Avro().decode(ANN_FRAMED)
    with pytest.raises(ConnectorError, match="needs schema= and subject="):
        Avro(schema=CLICK).encode(ANN)


def test_the_sandbox_leaves_the_real_registry_alone(registry, monkeypatch):
    monkeypatch.setenv("STREAMLET_SANDBOX_ACTIVE", "1")
    clicks = Avro(schema=CLICK, subject="clicks-value", config={"auto.register.schemas": False})

    assert clicks.decode(clicks.encode(ANN)) == ANN
    assert registry.requests == 0


@pytest.mark.parametrize("reads_first", [True, False])
def test_nothing_from_the_sandbox_is_used_after_it(registry, monkeypatch, reads_first):
    registry.register("other", record(user="string", visits="long"))
    clicks = Avro(schema=CLICK, subject="clicks-value")
    with monkeypatch.context() as trial:
        trial.setenv("STREAMLET_SANDBOX_ACTIVE", "1")
        assert clicks.encode(ANN) == ANN_FRAMED
        assert clicks.decode(ANN_FRAMED) == ANN

    if reads_first:
        with pytest.raises(Exception, match="views"):
            clicks.decode(ANN_FRAMED)
    assert clicks.encode(ANN)[:5] == b"\0\0\0\0\2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": "click.avsc"}, "text of an .avsc file"),
        ({"schema": record(user="text")}, "schema is not valid"),
        ({"schema": {"name": "Click"}}, "schema is not valid"),
        ({"subject": "clicks-value"}, "also needs schema="),
        ({"type": CLICK}, "pass a schema as schema="),
        ({"type": Registry}, "cannot decode into"),
        ({"config": {"auto.register.schemas": "false"}}, "True or False"),
    ],
)
def test_wrong_arguments_are_refused_with_the_fix(options, message):
    with pytest.raises(InvalidJob, match=message):
        Avro(**options)


def test_without_the_extra_the_error_says_what_to_install(streamlet):
    job = streamlet.write(
        """
        import sys
        sys.modules["fastavro"] = None  # As Python has it when the package is not installed.
        from streamlet_kafka import Avro
        Avro()
        """
    )

    assert 'pip install "streamlet[avro]"' in streamlet.run("plan", job, code=2).stderr
