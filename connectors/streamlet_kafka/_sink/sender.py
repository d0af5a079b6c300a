"""One producer: it queues messages, and ties each delivery report to the message it is about."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby, repeat
from operator import length_hint
from types import MethodType
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamlet import TransientError
from streamlet_kafka._client import PROPAGATION, ClusterConfig, Connection
from streamlet_kafka._sink.batch_limits import DEFAULT_BYTES, BatchLimits
from streamlet_kafka._sink.messages import MessageBatch
from streamlet_kafka._sink.rejections import DENIED, Rejection
from streamlet_kafka._sink.statistics import INTERVAL_MS, Statistics

SOCKET_TIMEOUT_MS = 15_000
"""A broker that is frozen keeps its connections open, so only a timeout makes a client move on."""
DEFAULTS = {
    # With no timeout librdkafka retries through any outage, and idempotence keeps the order.
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "linger.ms": 2,  # Messages come to librdkafka in batches already.
    "partitioner": "murmur2_random",  # Java's choice of partition for a key.
    "queue.buffering.max.kbytes": 64 * 1024,
    "batch.size": DEFAULT_BYTES,
    "socket.timeout.ms": SOCKET_TIMEOUT_MS,
    "statistics.interval.ms": INTERVAL_MS,
}
MAX_CLIENT_PROPAGATION_MS = 3000
MAX_RUN = 1024
MAX_SPARE_CALLBACKS = 50_000
QUEUE_TOO_SMALL = KafkaError(
    KafkaError.MSG_SIZE_TOO_LARGE, "Message is larger than queue.buffering.max.kbytes"
)
ANY_PARTITION, NO_SECOND_CALLBACK, TIME_OF_SENDING = repeat(-1), repeat(None), repeat(0)
LOG_WAS_CUT = "a broker may have lost records that it had acknowledged, as in an unclean election"

Callback = Callable[[KafkaError | None, Message], None]


class _SentRun:
    """A run of messages in librdkafka's hands, with a callback for each place in the run.

    A report holds only the message, and two records may encode alike, so the callback is what says
    which record it is about. Making callbacks is a large part of the cost of sending, so `Sender`
    uses the object again for a later run.
    """

    __slots__ = ("batch", "callbacks", "delivered", "first", "on_report", "unreported")
    batch: MessageBatch
    first: int
    unreported: int

    def __init__(self, delivering: list["_SentRun"], failed: list["_FailureReport"]) -> None:
        self.callbacks: list[Callback] = []
        self.delivered = 0

        # This runs inside the producer's `poll`, where calling the producer aborts the process.
        def on_report(place: int, error: KafkaError | None, message: Message) -> None:
            if error is not None:
                failed.append((self, place, error, message.offset()))
            elif self.delivered:
                self.delivered += 1
            else:
                self.delivered = 1
                delivering.append(self)

        self.on_report = on_report

    def grow(self, size: int) -> None:
        # A bound method is the smallest callable, so thousands of them stay in the CPU's cache.
        places = range(len(self.callbacks), size)
        self.callbacks += (MethodType(self.on_report, place) for place in places)

    def discard(self) -> None:
        """The run and its callbacks refer to each other, so only the collector would free them."""
        del self.callbacks, self.on_report


_FailureReport = tuple[_SentRun, int, KafkaError, int | None]


def _singled_out(reports: list[_FailureReport]) -> list[bool]:
    """For each report, whether its batch had no other message, or one that was not blamed.

    A failed batch's reports come together, and their offsets count up from None, which is -1.
    """
    offsets = (-1 if offset is None else offset for *_, offset in reports)
    marks: list[bool] = []
    for _, places in groupby(enumerate(offsets), lambda pair: pair[1] - pair[0]):
        codes = [reports[place][2].code() for place, _ in places]
        marks += [len(codes) == 1 or KafkaError._INVALID_DIFFERENT_RECORD in codes] * len(codes)
    return marks


class Sender:
    """Feeds one producer, and counts what it has not reported on. It does not decide on failures.

    Its owner calls `add` for each batch, `send` to fill librdkafka's queue, and `poll` to collect
    reports. With nothing in flight, it may change `limits` and `reconnect`. It serves one
    thread at a time, except that `close` may come from any.
    """

    def __init__(
        self,
        cluster: ClusterConfig,
        *,
        defaults: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self._cluster = cluster
        self._defaults = {**DEFAULTS, **(defaults or {})}
        # librdkafka times this from when a topic last changed, not from when it went missing. So
        # it gets only a short wait, and `MissingTopics` does the real one.
        propagation_ms = cluster.propagation_ms()
        self.propagation_s = propagation_ms / 1000
        self._fixed = {PROPAGATION: min(propagation_ms, MAX_CLIENT_PROPAGATION_MS), **(fixed or {})}
        self.backlog: deque[tuple[MessageBatch, range]] = deque()
        self._delivering: list[_SentRun] = []
        self._failed: list[_FailureReport] = []
        self._refused: list[Rejection] = []
        self._runs: dict[_SentRun, None] = {}  # Oldest first.
        self._spare_runs: list[_SentRun] = []
        self._spare_callbacks = 0
        self._closed = False
        self.is_transactional = "transactional.id" in self._fixed
        self.in_flight = 0
        self.reports = 0
        self.has_delivered = False
        self.held_bytes = 0
        """The size of the batches that were added and still have a message to settle."""
        self.missing: dict[str, tuple[float, float]] = {}
        """When `MissingTopics` first and last found each topic missing. A delivery removes it."""
        self.denial: KafkaError | None = None
        """Set when the producer has died because its user may not write idempotently."""
        self.limits = BatchLimits(cluster.config)
        self.connection = self._connect()
        self.compresses = any(
            name.endswith(("compression.type", "compression.codec")) and value != "none"
            for name, value in cluster.config.items()
        )

    def oldest_topic(self) -> str:
        """The topic that the oldest run in flight begins with."""
        run = next(iter(self._runs))
        return run.batch.messages.topics[run.first]

    def reconnect(self) -> None:
        """Replace the producer, which must have nothing in flight."""
        old, self.connection = self.connection, self._connect()
        old.close()
        if self._closed:  # Another thread closed the old one while the new one was being made.
            self.connection.close()

    def add(self, batch: MessageBatch) -> None:
        self.held_bytes += batch.size_bytes
        positions = range(len(batch.messages.values))
        for first in positions[::MAX_RUN]:
            self.backlog.append((batch, positions[first : first + MAX_RUN]))

    def add_first(self, rejected: list[Rejection]) -> None:
        for rejection in reversed(rejected):
            position = rejection.position
            self.backlog.appendleft((rejection.batch, range(position, position + 1)))

    def settle(self, batch: MessageBatch, count: int) -> None:
        """`count` more of its messages were delivered, or went to the handler."""
        batch.settled += count
        if batch.settled == len(batch.messages.values):
            self.held_bytes -= batch.size_bytes

    def send(self) -> None:
        """Hand librdkafka as much of what was added as it has room for."""
        while self.backlog:
            batch, positions = self.backlog.popleft()
            sent, error = self._produce(batch, positions)
            rest = positions[sent:]
            if error:
                self._refused.append(Rejection(batch, rest[0], error, queued=False))
                rest = rest[1:]
            if rest:
                self.backlog.appendleft((batch, rest))
                if not error:
                    return

    def poll(self, *, flush_s: float = 0) -> list[Rejection]:
        """Report what was delivered, and return what was not. `flush_s` overrides linger.ms."""
        try:
            self.connection.client.flush(flush_s) if flush_s else self.connection.client.poll(0)
        except KafkaException as fatal:
            if fatal.args[0].code() not in DENIED:
                reason = self.connection.describe(fatal)
                if fatal.args[0].code() == KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER:
                    reason = f"{LOG_WAS_CUT}: {reason}"
                raise TransientError(f"the Kafka producer cannot go on: {reason}") from None
            self.denial = fatal.args[0]
        rejections, self._refused = self._refused, []
        for report, singled_out in zip(self._failed, _singled_out(self._failed), strict=True):
            run, place, error, _ = report
            batch, position = run.batch, run.first + place
            rejections.append(Rejection(batch, position, error, True, singled_out))
            self._count_reports(run, 1)
        self._failed.clear()
        if self._delivering:
            self.connection.clear_error()
            self.has_delivered = True
            for run in self._delivering:
                count, run.delivered = run.delivered, 0
                if receipt := run.batch.receipt:
                    receipt.delivered(count)
                self.settle(run.batch, count)
                self._count_reports(run, count)
            self._delivering.clear()
        return rejections

    def purge(self) -> None:
        """Fail whatever is not on the wire."""
        self.connection.client.purge(in_queue=True, in_flight=False, blocking=False)

    def close(self) -> None:
        """Let go of the producer. Its own `close` would wait without limit for a dead broker."""
        self._closed = True
        connection = self.connection
        with contextlib.closing(connection), contextlib.suppress(KafkaException, TransientError):
            connection.client.purge()
            connection.client.poll(0)  # Purged messages refer to their batch until reported.

    def _connect(self) -> Connection[Producer]:
        self.denial = None
        self.statistics = Statistics(self._cluster.config.get("stats_cb"))
        fixed = {**self._fixed, **self.limits.settings, "stats_cb": self.statistics}
        return Connection(self._cluster, Producer, defaults=self._defaults, fixed=fixed)

    def _produce(self, batch: MessageBatch, positions: range) -> tuple[int, KafkaError | None]:
        """Queue messages up to the first that is refused, or for which there is no room."""
        run = self._take_run(len(positions))
        run.batch, run.first = batch, positions.start
        messages, part = batch.messages, slice(positions.start, positions.stop)
        topics, headers, callbacks = messages.topics[part], messages.headers[part], run.callbacks
        if self.missing:
            callbacks = [
                partial(self._report_on_missing, topic, callback)
                if topic in self.missing
                else callback
                for topic, callback in zip(topics, callbacks, strict=False)
            ]
        # A column for each of `produce`'s arguments, so that no Python runs for each message.
        untried = iter(topics)
        columns: list[Iterable[Any]]
        columns = [untried, messages.values[part], messages.keys[part], ANY_PARTITION, callbacks]
        if any(headers):
            columns += NO_SECOND_CALLBACK, TIME_OF_SENDING, headers
        sent, error = len(positions), None
        try:
            deque(map(self.connection.client.produce, *columns), maxlen=0)
        except (BufferError, KafkaException) as refusal:
            sent -= 1 + length_hint(untried)
            if isinstance(refusal, KafkaException):
                error = refusal.args[0]
            elif self.in_flight + sent == 0:
                error = QUEUE_TOO_SMALL
        run.unreported = sent
        self.in_flight += sent
        self._count_reports(run, 0)
        return sent, error

    def _report_on_missing(
        self, topic: str, callback: Callback, error: KafkaError | None, message: Message
    ) -> None:
        if error is None:
            self.missing.pop(topic, None)
        callback(error, message)

    def _take_run(self, size: int) -> _SentRun:
        spare = self._spare_runs
        run = spare.pop() if spare else _SentRun(self._delivering, self._failed)
        self._spare_callbacks -= len(run.callbacks)
        self._runs[run] = None
        run.grow(size)
        return run

    def _count_reports(self, run: _SentRun, reports: int) -> None:
        self.in_flight -= reports
        self.reports += reports
        run.unreported -= reports
        if run.unreported == 0:
            del run.batch, self._runs[run]
            if self._spare_callbacks + len(run.callbacks) <= MAX_SPARE_CALLBACKS:
                self._spare_callbacks += len(run.callbacks)
                self._spare_runs.append(run)
            else:
                run.discard()
