"""The parsers, against independent ones and against damage."""

import base64
import hashlib
import json

import botocore.session
import pytest
from botocore.parsers import create_parser
from hypothesis import given
from hypothesis import strategies as st

from streamlet import Bytes
from streamlet_kinesis import KinesisSource
from streamlet_kinesis._aws.pages import decode_page, page_of, take_page
from streamlet_kinesis._source.aggregates import MAGIC, unpack
from tests.kinesis.streams import aggregate

GET_RECORDS = botocore.session.Session().get_service_model("kinesis").operation_model("GetRecords")

keys = st.text(min_size=1, max_size=20)
user_records = st.lists(st.tuples(keys, st.binary(max_size=300)), min_size=1, max_size=200)
wire_records = st.fixed_dictionaries(
    {
        "Data": st.binary().map(lambda data: base64.b64encode(data).decode()),
        "SequenceNumber": st.integers(0, 10**128).map(str),
        "ApproximateArrivalTimestamp": st.integers(10**9, 2 * 10**9)
        | st.integers(10**12, 2 * 10**12).map(lambda ms: ms / 1000),
    },
    optional={"PartitionKey": keys, "EncryptionType": st.just("KMS")},
)
wire_pages = st.fixed_dictionaries(
    {"Records": st.lists(wire_records, max_size=5)},
    optional={"MillisBehindLatest": st.integers(0, 10**9), "NextShardIterator": st.none() | keys},
)


def parse(body, *, fast):
    """As botocore does, with or without our hook."""
    response, additions = {"status_code": 200, "headers": {}, "body": body}, {}
    if fast:
        take_page(response, additions)
    return page_of(create_parser("json").parse(response, GET_RECORDS.output_shape) | additions)


def sealed(message):
    return MAGIC + message + hashlib.md5(message).digest()


@given(wire_pages, st.booleans())
def test_the_fast_decode_agrees_with_botocore(page, escapes_slashes):
    body = json.dumps(page).replace("/", "\\/" if escapes_slashes else "/").encode()
    assert decode_page(body) == parse(body, fast=True) == parse(body, fast=False)
    assert len(decode_page(body).records) == len(page["Records"])


def test_what_the_fast_decode_cannot_read_is_left_to_botocore():
    record = {
        "Data": "aGk=\n",
        "SequenceNumber": "1",
        "ApproximateArrivalTimestamp": "1970-01-01T00:00:07Z",
    }
    body = json.dumps({"Records": [record], "NextShardIterator": "next"}).encode()
    assert decode_page(body) is None
    page = parse(body, fast=True)
    assert (page.records[0].data, page.records[0].arrived_s, page.iterator) == (b"hi", 7, "next")


@pytest.mark.parametrize("body", [b"", b"{}", b"[]", b"<html>", b"\xff", b'{"x":' + b"[" * 10**5])
def test_no_other_body_is_a_page(body):
    assert decode_page(body) is None


@given(user_records)
def test_aggregates_unpack_to_what_aws_encoder_packed(records):
    assert unpack(aggregate(records)) == records


@given(user_records, st.data())
def test_a_damaged_aggregate_is_no_aggregate(records, data):
    payload = bytearray(aggregate(records))
    at = data.draw(st.integers(0, len(payload) - 1))
    assert unpack(bytes(payload[:at])) is None
    payload[at] ^= 1
    assert unpack(bytes(payload)) is None


@given(st.binary(max_size=40))
def test_any_message_with_a_right_checksum_is_unpacked_or_passed_on(message):
    assert unpack(sealed(message)) != []


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"\x0a\x01k\x1a\x05\x08\x01\x1a\x01d",
        b"\x0a\x01k\x1a\x02\x08\x00",
        b"\x0a\x01k\x1a\x09\x08\x00\x1a\x01d",
        b"\x0a\x01\xff\x1a\x05\x08\x00\x1a\x01d",
        b"\x80" * 10**6,
    ],
    ids=["empty", "no such key", "no data", "cut short", "key not text", "endless number"],
)
def test_an_unsound_message_is_no_aggregate(message):
    assert unpack(sealed(message)) is None


def test_fields_that_we_do_not_know_are_skipped():
    unknown = b"\x48\x01" + b"\x51" + bytes(8) + b"\x5d" + bytes(4) + b"\x62\x01x"
    assert unpack(sealed(unknown + b"\x0a\x01k\x1a\x05\x08\x00\x1a\x01d")) == [("k", b"d")]


def test_a_job_sees_each_inner_record_and_a_damaged_aggregate_whole(jobs, server, consumer):
    packed = aggregate([("x", b"1"), ("y", b"")])
    first, second = server.put("clicks", [packed, packed[:-1]], key="outer")
    source = KinesisSource("clicks", format=Bytes(), stop_at="latest", consumer=consumer)
    assert [(r.key, r.value, r.position) for r in jobs.read(source.records())] == [
        (b"x", b"1", f"{first}:0"),
        (b"y", b"", f"{first}:1"),
        (b"outer", packed[:-1], second),
    ]
