"""The at-least-once writer: each record is delivered, or reported with the right cause."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from streamlet import Cause
from streamlet.connector import Receipt, SinkContext, Writer
from streamlet_kafka._sink.messages import Encoder, MessageBatch
from streamlet_kafka._sink.missing_topics import MissingTopics
from streamlet_kafka._sink.rejections import (
    BYSTANDER,
    MAY_PASS,
    NO_TOPIC,
    KafkaDeliveryError,
    Rejection,
)
from streamlet_kafka._sink.sender import Sender
from streamlet_kafka._sink.stall import StallMonitor

FLUSH_S = 0.001
STALLED_FLUSH_EVERY_S = 0.1
"""A flush holds the worker's thread for all of `FLUSH_S` if the brokers do not answer."""
MAX_HELD_BYTES = 32 * 2**20
"""With so much encoded and not settled, further records wait unencoded."""
CONFIRM_S = 5.0
"""How long an error that may pass must last before a writer that has worked reports it."""
RESEND_PAUSE_S = 0.5
LONGEST_GATHER_S = 0.1
JOINS_BATCH_S = 0.001
"""Messages that follow others within this time, which is less than linger.ms, go out with them."""


class KafkaWriter(Writer[Any]):
    """Encodes and sends one worker's records, and decides which failures the handler hears of.

    The runtime calls `write` for each batch, and `poll` or `flush` until every record is reported.
    A message that may have failed through no fault of its own is sent again. Some need a repair
    first, which is a new producer, perhaps with smaller batches: sending stops until every report
    is in, and an I/O thread then makes the producer.
    """

    def __init__(self, encoder: Encoder, sender: Sender, context: SinkContext) -> None:
        self._encoder = encoder
        self._sender = sender
        self._context = context
        self._stall = StallMonitor(sender, context)
        self._missing_topics = MissingTopics(sender, context)
        self._unencoded: deque[Iterator[MessageBatch]] = deque()
        self._to_resend: list[Rejection] = []
        self._joins_until = self._gathers_until = self._next_flush_at = 0.0
        self._is_queue_full = False
        self._repair_at = 0.0
        self._needs_repair = False
        self._repairing: Future[None] | None = None

    def write(self, records: Sequence[Any], receipt: Receipt) -> None:
        self._unencoded.append(self._encoder.encode(records, receipt))
        self._encode_what_fits()
        if not self._needs_repair:
            self._send()

    def poll(self) -> None:
        self._advance(flush_s=0)

    def flush(self) -> None:
        self._gathers_until = now = self._context.now()
        if self._stall.is_stalled and now < self._next_flush_at:
            self.poll()
        else:
            self._next_flush_at = now + STALLED_FLUSH_EVERY_S
            self._advance(flush_s=FLUSH_S)

    def full(self) -> bool:
        sender = self._sender
        if self._unencoded or sender.held_bytes >= MAX_HELD_BYTES or sender.limits.is_isolating:
            return True
        return self._is_queue_full and not self._needs_repair

    def explain(self) -> str | None:
        return self._missing_topics.explain() or self._stall.explain()

    def close(self) -> None:
        self._sender.close()

    def _encode_what_fits(self) -> None:
        """A format can make large payloads of small records, so only encoding tells their size."""
        while self._unencoded and self._sender.held_bytes < MAX_HELD_BYTES:
            if batch := next(self._unencoded[0], None):
                self._add(batch)
            else:
                self._unencoded.popleft()

    def _add(self, batch: MessageBatch) -> None:
        self._sender.add(batch)

    def _send(self) -> None:
        """Hand messages to librdkafka about once a round trip, and gather them in between.

        An idempotent producer keeps a message until the batch before it in its partition is
        acknowledged, and that broker's thread spins for as long as it does.
        """
        sender, now = self._sender, self._context.now()
        if not sender.backlog:
            return
        if now >= self._gathers_until or not sender.in_flight:
            self._joins_until = now + JOINS_BATCH_S
            self._gathers_until = now + min(sender.statistics.round_trip_s, LONGEST_GATHER_S)
        if now < self._joins_until:
            sender.send()
            self._is_queue_full = bool(sender.backlog)

    def _advance(self, flush_s: float) -> None:
        if self._repairing:
            if not self._repairing.done():
                return
            self._repairing.result()
            self._repairing, self._needs_repair = None, False
        for rejection in self._sender.poll(flush_s=flush_s):
            self._on_rejection(rejection)
        found, missing = self._missing_topics.poll()
        for rejection in found:
            self._send_again(rejection)
        for rejection in missing:
            self._fail(rejection)
        self._stall.poll()
        self._encode_what_fits()
        sender, limits = self._sender, self._sender.limits
        if limits.is_isolating and not (sender.in_flight or sender.backlog or self._to_resend):
            limits.stop_isolating()
            self._needs_repair = True
        if not self._needs_repair:
            if self._to_resend:  # If these waited, the next to be resent would go ahead of them.
                self._gathers_until = 0.0
            sender.add_first(self._to_resend)
            self._to_resend.clear()
            self._send()
        elif self._ready_to_repair() and self._context.now() >= self._repair_at:
            self._repairing = self._context.call(self._repair)

    def _on_rejection(self, rejection: Rejection) -> None:
        if self._sender.denial:
            self._needs_repair = True  # That producer is dead, but the ACL may be granted later.
            rejection.error = self._sender.denial
        limits, code = self._sender.limits, rejection.error.code()
        if code in BYSTANDER:
            self._send_again(rejection)
        elif limits.shared_a_large_batch(rejection) or limits.shared_an_invalid_batch(rejection):
            self._needs_repair = True
            self._send_again(rejection)
        elif code in MAY_PASS and not self._has_lasted(rejection):
            # It takes a new producer, as librdkafka remembers that a topic was denied.
            self._needs_repair, self._repair_at = True, self._context.now() + RESEND_PAUSE_S
            self._send_again(rejection)
        elif code in NO_TOPIC and code not in MAY_PASS:
            self._missing_topics.hold(rejection)
        else:
            self._fail(rejection)

    def _has_lasted(self, rejection: Rejection) -> bool:
        """A writer that has never delivered is likely set up wrongly, so it tries just twice."""
        now = self._context.now()
        since = rejection.batch.first_failed_at.setdefault(rejection.position, now)
        return now - since >= (CONFIRM_S if self._sender.has_delivered else RESEND_PAUSE_S)

    def _send_again(self, rejection: Rejection) -> None:
        self._to_resend.append(rejection)

    def _fail(self, rejection: Rejection) -> None:
        batch, reason = rejection.batch, self._sender.connection.describe(rejection.error)
        text = f'topic "{rejection.topic}" did not take the record: {reason}{rejection.advice()}'
        cause = rejection.cause(topic_per_record=callable(self._encoder.topic))
        batch.failed.add(rejection.position)
        self._sender.settle(batch, 1)
        may_be_visible = rejection.queued and not self._sender.is_transactional
        assert batch.receipt
        batch.receipt.failed(
            batch.indexes[rejection.position],
            KafkaDeliveryError(rejection.error, text),
            cause,
            maybe_written=cause is Cause.TRANSIENT and may_be_visible,
        )

    def _ready_to_repair(self) -> bool:
        return self._sender.in_flight == 0

    def _repair(self) -> None:
        """Runs on an I/O thread, while nothing is sent."""
        self._sender.limits.shrink(self._to_resend)
        self._sender.limits.isolate(self._to_resend)
        self._reconnect()

    def _reconnect(self) -> None:
        self._sender.reconnect()
