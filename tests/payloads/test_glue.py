"""GlueAvro on moto's Glue. Payloads are laid out as AWS's `SerializationDataEncoder` does it,
around what Apache's own Avro library writes."""

import io
import json
import time
import tracemalloc
import uuid
import zlib

import avro.io
import avro.schema
import boto3
import msgspec
import pytest

from streamlet import Cause, InvalidJob, TransientError
from streamlet.connector import ConnectorError, blame_format
from streamlet_kafka import GlueAvro

USER, VIEWS = {"name": "user", "type": "string"}, {"name": "views", "type": "long"}
CLICK = {"type": "record", "name": "Click", "namespace": "shop", "fields": [USER, VIEWS]}
WITH_PAGE = CLICK | {"fields": [USER, VIEWS, {"name": "page", "type": "string", "default": "/"}]}
ANN = {"user": "ann", "views": 3}
SOME_ID = "b7b4a7f0-9c96-4e4a-a687-fb5de9ef0c63"


class Click(msgspec.Struct):
    user: str
    views: int


def framed(version_id, value=ANN, schema=CLICK, *, compressed=False):
    body = io.BytesIO()
    avro.io.DatumWriter(avro.schema.make_avsc_object(schema)).write(
        value, avro.io.BinaryEncoder(body)
    )
    data = zlib.compress(body.getvalue()) if compressed else body.getvalue()
    return bytes([3, 5 if compressed else 0]) + bytes.fromhex(version_id.replace("-", "")) + data


class Glue:
    """A registry of the test's own."""

    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        client.create_registry(RegistryName=self.name)

    def create(self, name, schema, language="AVRO"):
        return self.client.create_schema(
            RegistryId={"RegistryName": self.name},
            SchemaName=name,
            DataFormat=language,
            Compatibility="BACKWARD",
            SchemaDefinition=json.dumps(schema),
        )["SchemaVersionId"]

    def latest(self, name):
        return self.client.get_schema_version(
            SchemaId={"RegistryName": self.name, "SchemaName": name},
            SchemaVersionNumber={"LatestVersion": True},
        )


@pytest.fixture
def glue(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.endpoint)
    made = Glue(boto3.Session().client("glue"))
    yield made
    made.client.delete_registry(RegistryId={"RegistryName": made.name})  # An account may have ten.


@pytest.fixture
def scripted(registry, monkeypatch):
    """A Glue that gives the answers in its `faults`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", registry.url)
    return registry


@pytest.fixture
def later(monkeypatch):
    """Call it to move the clock on."""
    now_s = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now_s[0])
    return lambda seconds: now_s.insert(0, now_s[0] + seconds)


def refusal(code, message="no", status=400):
    return status, {"__type": code, "Message": message}


def version(**more):
    described = {"SchemaDefinition": json.dumps(CLICK), "DataFormat": "AVRO"}
    return 200, {"SchemaVersionId": SOME_ID, "Status": "AVAILABLE", **described, **more}


@pytest.mark.parametrize("compressed", [False, True])
def test_a_record_is_read_with_its_writers_schema(glue, compressed):
    payload = framed(glue.create("clicks", CLICK), compressed=compressed)
    assert GlueAvro(registry=glue.name).decode(payload) == ANN
    assert GlueAvro(Click, registry=glue.name).decode(payload) == Click("ann", 3)
    assert GlueAvro(registry=glue.name, schema=WITH_PAGE).decode(payload) == ANN | {"page": "/"}


def test_a_definition_is_registered_once_under_its_records_name(glue):
    first, again = (GlueAvro(registry=glue.name, schema=CLICK).encode(ANN) for _ in range(2))
    assert first == again == framed(glue.latest("shop.Click")["SchemaVersionId"])

    value = ANN | {"page": "/home"}
    payload = GlueAvro(registry=glue.name, schema=json.dumps(WITH_PAGE)).encode(value)
    latest = glue.latest("shop.Click")
    assert latest["VersionNumber"] == 2
    assert payload == framed(latest["SchemaVersionId"], value, WITH_PAGE)


@pytest.mark.parametrize(("schema", "value"), [(CLICK, ANN), ({"type": "bytes"}, b"raw")])
def test_a_name_writes_that_schemas_latest_version(glue, schema, value):
    payload = framed(glue.create("clicks", schema), value, schema)
    format = GlueAvro(registry=glue.name, schema="clicks")
    assert format.encode(value) == payload
    assert format.decode(payload) == value


def test_a_union_keeps_its_branch_through_a_copy(glue):
    opened, closed = (CLICK | {"name": name} for name in ("Opened", "Closed"))
    payload = framed(glue.create("changes", [opened, closed]), ANN, [opened, closed])
    payload = payload[:18] + b"\2" + payload[19:]
    format = GlueAvro(registry=glue.name, schema="changes")
    assert format.encode(format.decode(payload)) == payload


def test_what_is_missing_or_not_avro_blames_the_destination(glue):
    glue.create("as-json", {"type": "object"}, "JSON")
    for options, cause in [
        ({"registry": "absent", "schema": CLICK}, "Registry is not found.*create it"),
        ({"registry": glue.name, "schema": "absent"}, "Schema is not found.*create it"),
        ({"registry": glue.name, "schema": "as-json"}, "is JSON, not Avro"),
        ({"registry": glue.name}, "needs schema="),
    ]:
        with pytest.raises(ConnectorError, match=cause):
            GlueAvro(**options).encode(ANN)


def test_bad_bytes_blame_the_record(glue):
    plain = framed(version_id := glue.create("clicks", CLICK))
    packed = framed(version_id, compressed=True)
    format = GlueAvro(Click, registry=glue.name)
    for payload, cause in [
        (b"", "not AWS Glue's framing"),
        (json.dumps(ANN).encode(), "not AWS Glue's framing"),
        (b"\3\1" + plain[2:], "not AWS Glue's framing"),
        (plain[:17], "not AWS Glue's framing"),
        (plain[:-2], "Expected 3 bytes"),
        (packed[:-1], "cut short"),
        (packed[:18] + plain[18:], "decompressing"),
        (framed(glue.create("as-json", {"type": "object"}, "JSON")), "JSON, not Avro"),
    ]:
        with pytest.raises(Exception, match=cause) as raised:
            format.decode(payload)
        assert blame_format(raised.value) is Cause.RECORD


def test_a_payload_is_not_unpacked_past_the_limit():
    packer, zeros = zlib.compressobj(1), bytes(2**20)
    bomb = b"".join(packer.compress(zeros) for _ in range(100)) + packer.flush()
    format = GlueAvro(registry="any")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="over 16 MiB"):
            format.decode(b"\3\5" + bytes(16) + bomb)
        assert tracemalloc.get_traced_memory()[1] < 60 * 2**20
    finally:
        tracemalloc.stop()


def test_an_unknown_version_blames_the_record_only_once_that_lasts(glue, later):
    format = GlueAvro(registry=glue.name)
    with pytest.raises(TransientError, match=f"{SOME_ID}, which AWS Glue's .* in us-east-1"):
        format.decode(framed(SOME_ID))
    later(3)
    with pytest.raises(ValueError, match=SOME_ID):
        format.decode(framed(SOME_ID))


@pytest.mark.parametrize(
    "fault",
    [
        "drop",
        refusal("ThrottlingException"),
        refusal("ExpiredTokenException"),
        refusal("InternalServiceException", status=500),
        (200, {}),
        version(SchemaDefinition="{"),
    ],
    ids=str,
)
def test_an_outage_is_waited_out_with_a_new_session(scripted, later, fault):
    sessions = []
    scripted.faults = [fault, version()]
    format = GlueAvro(registry="any", session=lambda: sessions.append(1) or boto3.Session())
    with pytest.raises(TransientError, match="AWS Glue's schema registry in us-east-1 failed"):
        format.decode(framed(SOME_ID))
    later(1)
    assert [format.decode(framed(SOME_ID)) for _ in range(3)] == [ANN] * 3
    assert (len(sessions), scripted.requests) == (2, 2)


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (refusal("AccessDeniedException"), "GetSchemaVersion .* IAM policy"),
        (refusal("InvalidSignatureException", "token:the-secret"), "check the AWS credentials"),
    ],
)
def test_a_refused_login_names_its_fix_and_no_secret(scripted, fault, fix):
    scripted.faults = [fault]
    with pytest.raises(ConnectorError, match=fix) as raised:
        GlueAvro(registry="any").decode(framed(SOME_ID))
    assert "the-secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("missing", "fix"),
    [("AWS_DEFAULT_REGION", "set AWS_DEFAULT_REGION"), ("AWS_ACCESS_KEY_ID", "set AWS_PROFILE")],
)
def test_a_missing_setting_is_named(scripted, monkeypatch, missing, fix):
    monkeypatch.delenv(missing)
    with pytest.raises(ConnectorError, match=fix):
        GlueAvro(registry="any").decode(framed(SOME_ID))


@pytest.mark.parametrize("outcome", ["AVAILABLE", "FAILURE"])
def test_a_new_version_is_written_only_once_glue_has_accepted_it(scripted, later, outcome):
    not_found = refusal("EntityNotFoundException")
    scripted.faults = [not_found, version(Status="PENDING"), version(Status=outcome)]
    format = GlueAvro(registry="any", schema=CLICK)
    with pytest.raises(TransientError, match="still PENDING"):
        format.encode(ANN)
    later(1)
    if outcome == "AVAILABLE":
        assert format.encode(ANN) == framed(SOME_ID)
    else:
        with pytest.raises(ConnectorError, match="make it compatible"):
            format.encode(ANN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"registry": "arn:aws:glue:eu-west-1:123456789012:registry/x"}, "must be a name"),
        ({"registry": None}, "must be a name"),
        ({"session": object()}, "session=lambda"),
        ({"schema": {"name": "Click"}}, "GlueAvro's schema is not valid"),
        ({"schema": "click.avsc"}, "text of an .avsc file"),
        ({"type": CLICK}, "pass a schema as schema="),
    ],
)
def test_wrong_arguments_are_refused_with_the_fix(options, message):
    with pytest.raises(InvalidJob, match=message):
        GlueAvro(**{"registry": "any"} | options)


def test_a_sandbox_with_no_stream_needs_no_glue_either(streamlet, scripted):
    streamlet.write(json.dumps(ANN), "clicks.jsonl")
    streamlet.write(f"""
        from streamlet import Job
        from streamlet_files import FileSource
        from streamlet_kafka import GlueAvro

        job = Job("clicks")
        format = GlueAvro(registry="r", schema={CLICK})
        job.source(FileSource("clicks.jsonl"), id="in").map(format.encode).print()
    """)
    assert "ann" in streamlet.run("submit", "job.py", "--sandbox").stdout
    assert scripted.requests == 0


def test_the_sandbox_needs_no_glue(streamlet, scripted):
    streamlet.write(f'{json.dumps(ANN)}\n{{"user": 1}}\n', "clicks.jsonl")
    streamlet.write(f"""
        from streamlet import Job
        from streamlet_kafka import GlueAvro
        from streamlet_kinesis import KinesisSink, KinesisSource
        from tests.payloads.test_glue import Click

        job = Job("clicks")
        clicks = job.source(KinesisSource("clicks", format=GlueAvro(Click, registry="r")), id="in")
        for stream, schema in [("defined", {CLICK}), ("named", "clicks")]:
            format = GlueAvro(registry="r", schema=schema, session=lambda: 1 / 0)
            clicks.sink(KinesisSink(stream, key=lambda _: "k", format=format), id=stream)
    """)
    flags = ["--feed", "clicks=clicks.jsonl", "--on-bad-record", "drop"]
    done = streamlet.run("submit", "job.py", "--sandbox", *flags)
    assert r"\x01\x06ann\x06" in done.stdout
    assert '{"user":"ann","views":3}' in done.stdout
    assert "dropped a record: ValidationError" in done.stderr
    assert scripted.requests == 0
