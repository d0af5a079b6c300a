"""The running server, and the handles by which its owner sets it up, watches it and breaks it."""

import contextlib
import functools
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from streamlet_kinesis._sandbox.faults import ENTRY, EVENT, Effect, LoggedCall, Rule
from streamlet_kinesis._sandbox.service import OPERATIONS, Service
from streamlet_kinesis._sandbox.settings import Settings
from streamlet_kinesis._sandbox.stream import hash_key
from streamlet_kinesis._sandbox.wire import RequestHandler, perform

MAX_CONNECTIONS = 4096


class StoredRecord(NamedTuple):
    shard: str
    sequence: str
    key: str | None
    data: bytes
    time: float


class _TcpServer(socketserver.ThreadingTCPServer):
    """A thread for each connection."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, service: Service) -> None:
        super().__init__(("127.0.0.1", 0), functools.partial(RequestHandler, service))
        self.connections: set[socket.socket] = set()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.connections.add(request)
        return len(self.connections) <= MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)


class KinesisServer:
    """Listens from the moment it is built. Its own methods meet no faults and are not logged."""

    def __init__(self, **settings: Any) -> None:
        self._service = Service(Settings(**settings))
        self.settings = self._service.settings
        self.clock = self._service.clock
        self._tcp = _TcpServer(self._service)
        self.url = f"http://127.0.0.1:{self._tcp.server_address[1]}"
        threading.Thread(
            target=self._tcp.serve_forever, args=[0.05], name="kinesis-stand-in", daemon=True
        ).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._service.closed = True
        self._tcp.shutdown()
        self._tcp.server_close()
        for connection in self._tcp.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for rule in self._service.faults.rules:
            rule.clear()

    def request(self, operation: str, /, **fields: Any) -> Any:
        """Perform any operation, given in the fields of its JSON."""
        return perform(self._service, operation, fields)

    def create_stream(self, stream: str, shards: int = 1) -> str:
        """Take a name or an ARN, and return the ARN."""
        with self._service.lock:
            return self._service.create(stream, shards).arn

    def create_consumer(self, stream: str, consumer: str) -> str:
        """Take a name or an ARN, and return the ARN."""
        with self._service.lock:
            return self._service.register(self._service.find(stream), consumer).arn

    def open_shards(self, stream: str) -> list[str]:
        """In the order of their hash keys, so that neighbours can be merged."""
        with self._service.lock:
            return [shard.id for shard in self._service.find(stream).open_shards]

    def split(self, stream: str, shard: str) -> list[str]:
        """Split a shard down the middle, and return its children."""
        with self._service.lock:
            found = self._service.find(stream)
            parent = found.open_shard(shard)
            middle = (parent.hash_keys.start + parent.hash_keys.stop) // 2
            return [child.id for child in found.split(parent, middle)]

    def merge(self, stream: str, shard: str, adjacent: str) -> str:
        with self._service.lock:
            found = self._service.find(stream)
            return found.merge(found.open_shard(shard), found.open_shard(adjacent)).id

    def put(
        self,
        stream: str,
        payloads: Sequence[bytes],
        *,
        key: str | None = None,
        shard: str | None = None,
    ) -> list[str]:
        """Append to `shard`, to the shard of `key`, or to each in turn. Return sequence numbers."""
        with self._service.lock:
            found = self._service.find(stream)
            shards = found.open_shards
            if shard is not None:
                shards = [found.open_shard(shard)]
            elif key is not None:
                shards = [found.shard_for(hash_key(key))]
            sequences = [""] * len(payloads)
            for turn, target in enumerate(shards):
                share = payloads[turn :: len(shards)]
                offsets = self._service.store(found, target, share, [key or target.id] * len(share))
                sequences[turn :: len(shards)] = target.sequences(offsets)
            return sequences

    def records(self, stream: str, *, max_per_shard: int = sys.maxsize) -> list[StoredRecord]:
        """What the stream holds, shard by shard and parents first."""
        with self._service.lock:
            return [
                StoredRecord(
                    shard.id,
                    record.sequence_number,
                    record.partition_key,
                    record.data,
                    record.approximate_arrival_timestamp,
                )
                for shard in self._service.find(stream).shards()
                for record in shard.read(0, max_per_shard, sys.maxsize)[0]
            ]

    def count(self, stream: str) -> int:
        """How many records the stream holds."""
        with self._service.lock:
            return sum(shard.end - shard.oldest for shard in self._service.find(stream).shards())

    def calls(self, operation: str | None = None, *, shard: str | None = None) -> list[LoggedCall]:
        return [
            call
            for call in self._service.faults.log.copy()
            if operation in (None, call.operation) and shard in (None, call.shard)
        ]

    def inject(
        self,
        point: str,
        effect: Effect,
        *,
        times: int | None = 1,
        after: int = 0,
        where: Callable[[LoggedCall], object] | None = None,
    ) -> Rule:
        """Apply `effect` to the next `times` calls that match, once `after` of them have passed.

        `point` is an operation, "*" for all of them, "PutRecordsEntry" or "SubscribeToShardEvent".
        With `times=None` the rule holds until it is cleared.
        """
        if point not in (*OPERATIONS, "*", ENTRY, EVENT):
            raise ValueError(f"the Kinesis stand-in has no {point!r} to inject a fault into")
        rule = Rule(point, effect, times, after, where)
        self._service.faults.rules.append(rule)
        return rule
