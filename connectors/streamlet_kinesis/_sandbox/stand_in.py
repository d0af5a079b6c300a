"""Puts the loopback server in the place of a job's Kinesis."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from streamlet.connector import ConnectorError, Sink, Source, StandIn
from streamlet_kinesis import KinesisSink, KinesisSource, SelfManaged
from streamlet_kinesis._sandbox.faults import Refusal
from streamlet_kinesis._sandbox.server import KinesisServer, StoredRecord
from streamlet_kinesis._sandbox.settings import MIB

MAX_RECORD_BYTES = 10 * MIB
SAMPLES = 5
SAMPLE_BYTES = 200

Connector = Source[Any, Any] | Sink[Any]


class KinesisStandIn(StandIn):
    """Each stream starts with one shard, so that a feed is read in the order of its file."""

    server: KinesisServer

    def __init__(self) -> None:
        self._opened = ExitStack()

    def serves(self, connector: Connector) -> bool:
        return isinstance(connector, KinesisSource | KinesisSink)

    def start(self, connectors: Sequence[Connector]) -> Mapping[str, str]:
        sources = [source for source in connectors if isinstance(source, KinesisSource)]
        self._read = {source._stream for source in sources}
        self._written = {sink._stream for sink in connectors if isinstance(sink, KinesisSink)}
        consumers = {
            (source._stream, source._consumer.name_or_arn)
            for source in sources
            if isinstance(source._consumer, SelfManaged)
        }
        # A consumer's ARN begins with its stream's, which a job may give only by name.
        arns = {
            stream: consumer.partition("/consumer/")[0]
            for stream, consumer in consumers
            if f":stream/{stream}/consumer/" in consumer
        }
        self.server = self._opened.enter_context(
            KinesisServer(heartbeat_s=0.25, max_logged_calls=0)
        )
        try:
            for stream in {arns.get(stream, stream) for stream in self._read | self._written}:
                self.server.create_stream(stream)
            for stream, consumer in consumers:
                self.server.create_consumer(stream, consumer)
        except Refusal as refusal:
            raise ConnectorError(f"the sandbox's Kinesis refused the job: {refusal}") from None
        return {"STREAMLET_SANDBOX_KINESIS": self.server.url}

    def inputs(self, source: Source[Any, Any]) -> Sequence[str]:
        return _names(source._stream) if isinstance(source, KinesisSource) else ()

    def feed(self, name: str, payloads: Sequence[bytes]) -> None:
        if max(map(len, payloads), default=0) > MAX_RECORD_BYTES:
            raise ConnectorError("a record is over 10 MiB, more than any Kinesis stream takes")
        try:
            for stream in self._read:
                if name in _names(stream):
                    self.server.put(stream, payloads)
        except Refusal as refusal:
            raise ConnectorError(str(refusal)) from None

    def summary(self) -> Iterator[str]:
        for stream in sorted(self._written):
            try:
                count = self.server.count(stream)
                samples = self.server.records(stream, max_per_shard=SAMPLES)[:SAMPLES]
            except Refusal:
                yield f'Kinesis stream "{stream}": deleted'
                continue
            yield f'Kinesis stream "{stream}": {count:,} record{"" if count == 1 else "s"}'
            yield from map(_sample, samples)

    def close(self) -> None:
        self._opened.close()


def _names(stream: str) -> list[str]:
    name = stream.rpartition("/")[2]
    return [name] if name == stream else [name, stream]


def _sample(record: StoredRecord) -> str:
    text = record.data[:SAMPLE_BYTES].decode(errors="backslashreplace")
    return f"  {record.key}: {text}{'...' if len(record.data) > SAMPLE_BYTES else ''}"
