"""Everything the stand-in holds, and the table of the operations that act on it."""

import itertools
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec

from streamlet_kinesis._sandbox.clock import OffsetClock
from streamlet_kinesis._sandbox.faults import Faults, Refusal
from streamlet_kinesis._sandbox.settings import MIB, Settings
from streamlet_kinesis._sandbox.shard import StoredShard, stored_bytes
from streamlet_kinesis._sandbox.stream import StoredStream

REGION = "us-east-1"
_ARN_PREFIX = f"arn:aws:kinesis:{REGION}:000000000000:stream/"
_STREAM_ARN = re.compile(r"arn:aws[a-z-]*:kinesis:[a-z0-9-]+:\d{12}:stream/[\w.-]{1,128}", re.ASCII)

Handler = TypeVar("Handler", bound=Callable[..., object])
Reply = dict[str, Any]

OPERATIONS: dict[str, tuple[Callable[..., Any], type["RequestBody"]]] = {}


def operation(handler: Handler) -> Handler:
    """Serve `list_shards(service, request)` as `ListShards`, checked against `request`'s type."""
    OPERATIONS[_wire_name(handler.__name__)] = handler, get_type_hints(handler)["request"]
    return handler


def _wire_name(name: str) -> str:
    return name.title().replace("_", "").replace("Arn", "ARN")


class RequestBody(msgspec.Struct, rename=_wire_name, kw_only=True):
    pass


class StreamRequest(RequestBody, kw_only=True):
    stream_name: str | None = None
    stream_arn: str | None = None


@dataclass
class Consumer:
    name: str
    arn: str
    stream: StoredStream
    created_at: float
    deleted_at: float | None = None
    subscriptions: dict[str, tuple[object, float]] = field(default_factory=dict)
    """The newest subscription to each shard, and when it began."""


class Service:
    """The streams and consumers that operations act on. Hold `lock` to use any of it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clock = OffsetClock()
        self.faults = Faults(settings.max_logged_calls)
        self.lock = threading.RLock()
        self.streams: dict[str, StoredStream] = {}
        self.consumers: dict[str, Consumer] = {}
        self.closed = False
        self._last_stamp = 0
        self._serials = itertools.count(int(self.clock.now() * 1000))

    def create(self, name_or_arn: str, shards: int) -> StoredStream:
        arn = _as_arn(name_or_arn)
        if not _STREAM_ARN.fullmatch(arn):
            raise Refusal("ValidationException", f"{name_or_arn!r} is not a stream's name or ARN")
        if arn in self.streams:
            raise Refusal("ResourceInUseException", f"Stream {name_or_arn} already exists")
        self.check_room_for_shards(shards)
        serial = next(self._serials)
        self.streams[arn] = StoredStream(
            arn, shards, serial=serial, clock=self.clock, lock=self.lock
        )
        return self.streams[arn]

    def find(self, name_or_arn: str) -> StoredStream:
        """A bare name also finds a stream of another region or account, if only one has it."""
        if stream := self.streams.get(_as_arn(name_or_arn)):
            return stream
        named = [stream for stream in self.streams.values() if stream.name == name_or_arn]
        if len(named) != 1:
            raise Refusal("ResourceNotFoundException", f"Stream {name_or_arn} not found")
        return named[0]

    def stream(self, request: StreamRequest) -> StoredStream:
        name_or_arn = request.stream_arn or request.stream_name
        if name_or_arn is None:
            raise Refusal("InvalidArgumentException", "Give a StreamName or a StreamARN")
        return self.find(name_or_arn)

    def store(
        self,
        stream: StoredStream,
        shard: StoredShard,
        payloads: Sequence[bytes],
        keys: Sequence[str | None],
    ) -> range:
        """Append records, and return their offsets."""
        size_bytes = stored_bytes(payloads)
        if not self._has_room(size_bytes):
            for other in self.streams.values():
                other.shards()  # Frees what has aged out.
        if not self._has_room(size_bytes):
            raise Refusal(
                "LimitExceededException",
                f"the Kinesis stand-in is full: it holds {self.settings.max_stored_bytes // MIB} "
                "MiB of records at most",
            )
        stream.stored_bytes += size_bytes
        shard.append(payloads, keys, self.clock.now())
        return range(shard.end - len(payloads), shard.end)

    def register(self, stream: StoredStream, name_or_arn: str) -> Consumer:
        name, _, given_stamp = name_or_arn.removeprefix(f"{stream.arn}/consumer/").partition(":")
        if name_or_arn.startswith("arn:") and not given_stamp.isdecimal():
            raise Refusal(
                "InvalidArgumentException", f"{name_or_arn} is no consumer of {stream.name}"
            )
        others = self.consumers_of(stream)
        if any(other.name == name for other in others):
            raise Refusal("ResourceInUseException", f"Consumer {name} already exists")
        if len(others) >= self.settings.max_consumers:
            raise Refusal("LimitExceededException", f"Stream {stream.name} has too many consumers")
        # The ARN ends in the time of creation, and must differ from that of any predecessor.
        self._last_stamp = max(self._last_stamp + 1, int(self.clock.now()))
        arn = f"{stream.arn}/consumer/{name}:{given_stamp or self._last_stamp}"
        self.consumers = {c.arn: c for c in self.consumers.values() if self.status(c)}
        self.consumers[arn] = Consumer(name, arn, stream, self.clock.now())
        return self.consumers[arn]

    def consumers_of(self, stream: StoredStream) -> list[Consumer]:
        return [c for c in self.consumers.values() if c.stream is stream and self.status(c)]

    def status(self, consumer: Consumer) -> str | None:
        """None once the consumer is gone."""
        settled = self.clock.now() - self.settings.consumer_delay_s
        if consumer.deleted_at is not None:
            return "DELETING" if consumer.deleted_at > settled else None
        return "CREATING" if consumer.created_at > settled else "ACTIVE"

    def check_room_for_shards(self, more: int) -> None:
        limit = self.settings.max_open_shards
        if more + sum(len(stream.open_shards) for stream in self.streams.values()) > limit:
            raise Refusal("LimitExceededException", f"This would exceed {limit} open shards")

    def _has_room(self, size_bytes: int) -> bool:
        used_bytes = sum(stream.stored_bytes for stream in self.streams.values())
        return used_bytes + size_bytes <= self.settings.max_stored_bytes


def _as_arn(name_or_arn: str) -> str:
    return name_or_arn if name_or_arn.startswith("arn:") else _ARN_PREFIX + name_or_arn
