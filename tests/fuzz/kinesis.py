"""What Kinesis and its producers send. Checksums are made to fit, or little would get past them."""

import contextlib
import hashlib
import struct
import zlib
from types import SimpleNamespace

from streamlet_kinesis._aws.errors import Unavailable
from streamlet_kinesis._aws.event_stream import EventStream
from streamlet_kinesis._aws.pages import decode_page
from streamlet_kinesis._source.aggregates import MAGIC, unpack
from streamlet_kinesis._source.chunks import to_chunk
from streamlet_kinesis._source.positions import Earliest, Horizon

AGGREGATE = b'\x0a\x01a\x0a\x01b\x1a\x06\x08\x00\x1a\x02{}\x1a\x0c\x08\x01\x1a\x011"\x05\x0a\x03tag'
HEADERS = b"\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x15SubscribeToShardEvent"
PAGE = (
    b'{"Records":[{"Data":"e30=","SequenceNumber":"49","ApproximateArrivalTimestamp":1.7e9,'
    b'"PartitionKey":"a"}],"MillisBehindLatest":0,"ContinuationSequenceNumber":"50"}'
)


def aggregate(message):
    records = unpack(MAGIC + message + hashlib.md5(message).digest())
    assert records is None or (records and sum(len(data) for _, data in records) < len(message))


def frame(headers, payload):
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)


def events_of(data):
    pieces = [data[at : at + 100] for at in range(0, len(data), 100)]
    return EventStream(SimpleNamespace(stream=lambda _: iter(pieces), _fp=SimpleNamespace(fp=None)))


def event_stream(data):
    events = events_of(data)
    with contextlib.suppress(Unavailable):
        while True:
            events.next()


def event_headers(headers):
    event_stream(frame(headers, PAGE))


def page(data):
    if (found := decode_page(data)) is not None:
        chunk = to_chunk(found, Earliest(Horizon(0, 0.0, 86400)), asked_s=1.7e9, stop_s=None)
        assert len(chunk.payloads) >= len(found.records)


SAMPLES = {
    aggregate: [AGGREGATE],
    event_stream: [frame(HEADERS, PAGE) * 2],
    event_headers: [HEADERS],
    page: [PAGE],
}
