"""The source that users build."""

import threading
from datetime import datetime
from typing import Any, Literal

from typing_extensions import TypeVar

from streamlet import Format, InvalidJob, Json
from streamlet.connector import Listing, Source, Split, SplitReader, check_format
from streamlet_kinesis._aws.names import parse_stream
from streamlet_kinesis._aws.stream import KinesisStream, SessionFactory, check_session
from streamlet_kinesis._kcl import KclLeases, LeaseTable
from streamlet_kinesis._source.consumers import JobManaged, Registration, SelfManaged
from streamlet_kinesis._source.fan_out import FanOut
from streamlet_kinesis._source.listing import StartAt, list_splits
from streamlet_kinesis._source.polling import Polling
from streamlet_kinesis._source.positions import AtTime, Position
from streamlet_kinesis._source.reader import ShardReader
from streamlet_kinesis._source.takeover import Takeover

T = TypeVar("T", default=Any)

_JSON: Format[Any] = Json()


class KinesisSource(Source[T, Position]):
    """Reads every shard of a stream, each key in order, through any resharding.

    `stream` is a name or an ARN. `start_at` applies until there is a checkpoint. With
    `stop_at="latest"` the job reads what the stream holds, and ends. `consumer` turns on enhanced
    fan-out. `session` makes a boto3 session, and is called again when its credentials expire.
    """

    position_type = Position
    rewindable = True

    def __init__(
        self,
        stream: str,
        *,
        format: Format[T] = _JSON,
        start_at: StartAt | KclLeases = "earliest",
        stop_at: Literal["latest"] | None = None,
        consumer: JobManaged | SelfManaged | None = None,
        session: SessionFactory | None = None,
    ) -> None:
        self._address = parse_stream(stream)
        check_format(format)
        check_session(session)
        is_instant = isinstance(start_at, datetime) and start_at.utcoffset() is not None
        if not (
            is_instant or isinstance(start_at, KclLeases) or start_at in ("earliest", "latest")
        ):
            raise InvalidJob(
                'start_at must be "earliest", "latest" or a datetime with a time zone, '
                f"or KclLeases(table), not {start_at!r}"
            )
        if stop_at not in (None, "latest"):
            raise InvalidJob(f'stop_at must be "latest" or None, not {stop_at!r}')
        if not isinstance(consumer, JobManaged | SelfManaged | None):
            raise InvalidJob(
                f"consumer must be JobManaged(name) or SelfManaged(name_or_arn), not {consumer!r}"
            )
        self.format = format
        self.identity = self._address.name
        self.finite = stop_at is not None
        self._stream = stream
        self._start_at = (
            Takeover(LeaseTable(start_at, self._address.region, session))
            if isinstance(start_at, KclLeases)
            else start_at
        )
        self._consumer = consumer
        self._session = session
        self._lock = threading.Lock()
        self._connection: tuple[KinesisStream, Registration | None] | None = None

    def splits(self, listing: Listing[Position]) -> list[Split[Position]]:
        stream, _ = self._connected()
        start_at = listing.start_at or self._start_at
        if isinstance(start_at, Takeover) and stream.client.sandbox:
            start_at = "earliest"  # The real table says nothing about the sandbox's stream.
        return list_splits(stream, listing, start_at, finite=self.finite or listing.finite)

    def open(self, split: Split[Position], position: Position) -> SplitReader[Position]:
        stream, consumer = self._connected()
        retrieval = FanOut(stream, split.id, consumer) if consumer else Polling(stream, split.id)
        stop_s = split.stop.time_s if isinstance(split.stop, AtTime) else None
        return ShardReader(stream, split.id, retrieval, position, stop_s)

    def retire(self) -> None:
        _, consumer = self._connected()
        if consumer:
            consumer.retire()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection[0].client.close()

    def _connected(self) -> tuple[KinesisStream, Registration | None]:
        with self._lock:
            if self._connection is None:
                stream = KinesisStream(self._address, self._session)
                consumer = Registration(stream, self._consumer) if self._consumer else None
                self._connection = stream, consumer
            return self._connection
