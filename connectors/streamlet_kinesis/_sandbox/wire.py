"""The Kinesis protocol: JSON calls and event streams over HTTP/1.1."""

import contextlib
import re
import struct
import zlib
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from streamlet_kinesis._sandbox import fan_out, managing, reading, writing  # noqa: F401
from streamlet_kinesis._sandbox.faults import EVENT, Fault, LoggedCall, Refusal, Rewrite
from streamlet_kinesis._sandbox.service import OPERATIONS, Service
from streamlet_kinesis._sandbox.settings import MIB
from streamlet_kinesis._sandbox.tokens import from_token

MAX_BODY_BYTES = 16 * MIB
_JSON = "application/x-amz-json-1.1"
_CREDENTIAL = re.compile(r"Credential=([^/]*)/[^/]*/([^/]*)/")
_STREAM_IN_ARN = re.compile(r":stream/([^/]+)")


def perform(
    service: Service, name: str, fields: dict[str, Any], fault: Fault | Rewrite | None = None
) -> Any:
    """Carry out one operation. It returns a reply, or a subscription."""
    if name not in OPERATIONS:
        raise Refusal("UnknownOperationException", f"the Kinesis stand-in has no {name!r}")
    handler, request_type = OPERATIONS[name]
    try:
        request = msgspec.convert(fields, request_type)
    except msgspec.ValidationError as error:
        raise Refusal("ValidationException", str(error)) from None
    if fault is Fault.EMPTY_PAGE and isinstance(request, reading.GetRecords):
        request.limit = 0
    with service.lock:
        return handler(service, request)


class RequestHandler(BaseHTTPRequestHandler):
    """Serves one client's connection, on a thread of its own: `do_POST` for each call."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, service: Service, *arguments: Any) -> None:
        self._service = service
        with contextlib.suppress(OSError):  # A client may leave at any moment.
            super().__init__(*arguments)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def date_time_string(self, timestamp: float | None = None) -> str:
        return formatdate(self._service.clock.now(), usegmt=True)

    def do_POST(self) -> None:
        call = LoggedCall(self.headers.get("X-Amz-Target", "").rpartition(".")[2], {})
        try:
            call.request = self._read_body()
            self._identify(call)
            self._serve(call)
        except Refusal as refusal:
            call.error = refusal.code
            body = {"__type": refusal.code, "message": str(refusal)}
            self._send(_status(refusal.code), msgspec.json.encode(body))

    def _read_body(self) -> dict[str, Any]:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            raise Refusal("ValidationException", "A call needs a Content-Length of up to 16 MiB")
        try:
            return msgspec.json.decode(self.rfile.read(int(length)), type=dict[str, Any])
        except ValueError:
            raise Refusal(
                "SerializationException", "the Kinesis stand-in takes a JSON object, and no CBOR"
            ) from None

    def _identify(self, call: LoggedCall) -> None:
        """Fill in what rules and tests tell calls apart by."""
        fields = call.request
        if credential := _CREDENTIAL.search(self.headers.get("Authorization", "")):
            call.access_key, call.region = credential.groups()
        arn, call.shard = (
            fields.get("StreamARN") or fields.get("ConsumerARN"),
            fields.get("ShardId"),
        )
        if "ShardIterator" in fields:
            iterator = from_token(str(fields["ShardIterator"]), reading.ShardIterator)
            arn, call.shard = iterator.arn, iterator.shard_id
        named = _STREAM_IN_ARN.search(str(arn))
        call.stream = named[1] if named else fields.get("StreamName")

    def _serve(self, call: LoggedCall) -> None:
        fault = self._service.faults.apply(call)
        if fault is Fault.HANG_UP:
            self.close_connection = True
            return
        reply = perform(self._service, call.operation, call.request, fault)
        if fault is Fault.LOSE_REPLY:
            self.close_connection = True
        elif isinstance(reply, fan_out.Subscription):
            self._stream(reply, call)
        else:
            if isinstance(fault, Rewrite):
                fault.edit(reply)
            self._send(200, b"<html>" if fault is Fault.GARBLE else msgspec.json.encode(reply))

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", _JSON)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, subscription: fan_out.Subscription, call: LoggedCall) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.amazon.eventstream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self._send_chunk(_frame("event", "initial-response", {}))
        try:
            while event := subscription.next_event():
                fault = self._service.faults.apply(
                    LoggedCall(EVENT, call.request, call.stream, call.shard)
                )
                if fault is Fault.END:
                    break
                if fault in (Fault.HANG_UP, Fault.LOSE_REPLY):
                    self.close_connection = True
                    return
                if isinstance(fault, Rewrite):
                    fault.edit(event)
                frame = _frame("event", EVENT, event)
                self._send_chunk(frame[:-4] + bytes(4) if fault is Fault.GARBLE else frame)
        except Refusal as refusal:
            call.error = refusal.code
            self._send_chunk(_frame("exception", refusal.code, {"message": str(refusal)}))
        self._send_chunk(b"")

    def _send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _status(code: str) -> int:
    if code.startswith("ServiceUnavailable"):
        return 503
    return 500 if code.startswith("Internal") else 400


def _frame(kind: str, name: str, body: dict[str, Any]) -> bytes:
    """One message of an AWS event stream: lengths, checksum, text headers, body, checksum."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": _JSON}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = msgspec.json.encode(body)
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)
