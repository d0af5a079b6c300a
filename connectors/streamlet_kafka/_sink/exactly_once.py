"""The exactly-once writer.

librdkafka cannot resume another process's transaction. So the checkpoint holds the epoch's output,
and the transaction holds a marker, from which a restore learns whether to write that output again.
"""

import msgspec

from streamlet import TransientError
from streamlet.connector import ConnectorError, SinkContext
from streamlet_kafka._sink.epoch import VERSION, Entry, Epoch, batches
from streamlet_kafka._sink.messages import Batch, Encoder
from streamlet_kafka._sink.rejections import BYSTANDER, TOO_LARGE, Rejection
from streamlet_kafka._sink.transactions import Marker, Transactions
from streamlet_kafka._sink.writer import KafkaWriter

CHECKPOINT_AT_BYTES = 32 * 2**20
MAX_FRUITLESS_ABORTS = 10


class TransactionalWriter(KafkaWriter):
    """A record is delivered once a broker has taken it in any transaction, since the log keeps it.

    One failed send spoils a transaction and hides the fate of the messages behind it. Those are
    tried in transactions that will be aborted too, and `prepare` then writes the log again, once.
    """

    def __init__(
        self, encoder: Encoder, transactions: Transactions, context: SinkContext, marker_topic: str
    ) -> None:
        super().__init__(encoder, transactions.sender, context)
        self._transactions = transactions
        self._log: list[Entry] = []
        self._log_bytes = 0
        self._first_write_at = 0.0
        self._spoiled = False
        self._fruitless_aborts = 0
        self._too_large: dict[str, Rejection] = {}
        """For each topic, the smallest message that was too large since the last abort."""
        self._too_large_before: dict[str, Rejection] = {}
        transactions.fence()
        found = transactions.read_marker(marker_topic)
        self._previous = found or Marker(marker_topic, 0, context.owner)
        # With a marker from the start, a missing one is never taken for "not committed".
        # Committing one that is there already renews it, and tries every ACL before any record.
        transactions.commit(self._previous)

    def wants_checkpoint(self) -> bool:
        age_s = self._context.now() - self._first_write_at if self._log else 0
        return self._log_bytes >= CHECKPOINT_AT_BYTES or age_s > self._transactions.timeout_s / 2

    def prepare(self, checkpoint: int) -> bytes:
        if self._previous.checkpoint >= checkpoint:
            raise ConnectorError(
                f'the marker of "{self._transactions.name}" shows that checkpoint '
                f"{self._previous.checkpoint} was committed, yet the job is only at {checkpoint}: "
                "it resumed from an old copy of its checkpoints, and would write records twice"
            )
        if self._spoiled:
            self._write_log_again()
        name, marker = self._transactions.name, self._marker(checkpoint)
        return msgspec.msgpack.encode(Epoch(VERSION, name, self._previous, marker, self._log))

    def commit(self, checkpoint: int) -> None:
        # An empty epoch commits too, so that an idle writer's marker never expires.
        marker = self._marker(checkpoint)
        self._transactions.commit(marker)
        self._previous, self._log, self._log_bytes = marker, [], 0

    def close(self) -> None:
        self._transactions.close()

    def _marker(self, checkpoint: int) -> Marker:
        return Marker(self._previous.topic, checkpoint, self._context.owner)

    def _add(self, batch: Batch) -> None:
        if not self._log:
            self._first_write_at = self._context.now()
        self._log.append(Entry.of(batch))
        self._log_bytes += len(self._log[-1].messages)
        super()._add(batch)

    def _judge(self, rejection: Rejection) -> None:
        is_bystander = rejection.error.code() in BYSTANDER
        self._needs_repair |= rejection.queued or is_bystander
        if not is_bystander:
            self._fruitless_aborts = 0
        super()._judge(rejection)
        self._spoiled |= self._needs_repair  # Every repair aborts.

    def _send_again(self, rejection: Rejection) -> None:
        self._spoiled = True  # Later messages may have overtaken it, and the log has their order.
        super()._send_again(rejection)

    def _fail(self, rejection: Rejection) -> None:
        if rejection.queued and rejection.error.code() in TOO_LARGE:
            smallest = self._too_large.setdefault(rejection.topic, rejection)
            if rejection.size_bytes < smallest.size_bytes:
                self._too_large[rejection.topic] = rejection
        super()._fail(rejection)

    def _may_be_visible(self, rejection: Rejection) -> bool:
        return False

    def _ready_to_repair(self) -> bool:
        if self._sender.in_flight:
            self._sender.purge()  # librdkafka holds its retries back until the abort.
            return False
        if self._too_large:
            self._fail_what_is_no_smaller()
        return True

    def _fail_what_is_no_smaller(self) -> None:
        """Spare an abort for each oversize record. The next round sends the smallest first.

        A record is failed unsent only if two rounds have refused one that was no larger.
        """
        latest, before = dict(self._too_large), self._too_large_before
        known = {
            topic: max(latest[topic], before[topic], key=lambda r: r.size_bytes)
            for topic in latest.keys() & before.keys()
            if not self._sender.compresses
        }
        suspects, self._bystanders = sorted(self._bystanders, key=lambda r: r.size_bytes), []
        for suspect in suspects:
            precedent = known.get(suspect.topic)
            if precedent and suspect.size_bytes >= precedent.size_bytes:
                self._fail(Rejection(suspect.batch, suspect.position, precedent.error, queued=True))
            else:
                self._bystanders.append(suspect)
        self._too_large, self._too_large_before = {}, latest

    def _reconnect(self) -> None:
        if self._bystanders and self._fruitless_aborts:
            self._transactions.check_denial()
        self._fruitless_aborts += 1
        if self._bystanders and self._fruitless_aborts > MAX_FRUITLESS_ABORTS:
            reason = self._sender.connection.describe(self._bystanders[0].error)
            raise TransientError(f'transaction "{self._transactions.name}" keeps failing: {reason}')
        self._transactions.start_over()

    def _write_log_again(self) -> None:
        if self._repairing:  # It can outlast the last pending record.
            self._repairing.result()
        self._repairing, self._needs_repair = None, False
        self._too_large, self._too_large_before = {}, {}
        # Left on, isolation would end in a repair, which would abort what `prepare` has promised.
        self._sender.stop_isolating()
        self._transactions.start_over()
        while rejections := self._transactions.write(batches(self._log)):
            if not self._sender.shrink_batches(rejections):
                reason = self._sender.connection.describe(rejections[0].error)
                raise TransientError(f"Kafka refused records that it had taken before: {reason}")
            self._transactions.start_over()
        self._spoiled, self._fruitless_aborts = False, 0
