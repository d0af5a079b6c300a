"""Sends records with PutRecords and reports on each. Whether to try again is the handler's say."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from typing import Any

from streamlet.connector import Receipt, SinkContext, Writer
from streamlet_kinesis._aws.errors import THROTTLED, Unconfirmed
from streamlet_kinesis._aws.stream import KinesisStream
from streamlet_kinesis._sink.encoding import Encoder
from streamlet_kinesis._sink.key_queues import KeyQueues, QueuedRecord
from streamlet_kinesis._sink.pacing import Pacing
from streamlet_kinesis._sink.put_records import SendFailure, put_records

_MAX_WAITING_BYTES = 32 * 2**20
_REFUSED_PAUSE_S = 2.0  # So that the default handler's ten attempts outlast a short refusal.

_Outcomes = list[SendFailure | None]


class KinesisWriter(Writer[Any]):
    """One worker's records, from `write` until each is reported on.

    `write` encodes records into their keys' queues. `poll` reports on the calls that have returned,
    and starts more on I/O threads. A failed record keeps its place in its queue until `retry` or
    `forget` brings the handler's decision. All of these run on the worker's thread.
    """

    def __init__(self, stream: KinesisStream, encoder: Encoder, context: SinkContext) -> None:
        self._stream = stream
        self._encoder = encoder
        self._context = context
        self._unencoded: deque[tuple[Iterator[tuple[int, Any]], Receipt]] = deque()
        self._queues = KeyQueues()
        self._failed: dict[tuple[int, int], QueuedRecord] = {}
        self._calls: dict[Future[_Outcomes], list[QueuedRecord]] = {}
        self._pacing = Pacing(context.now)

    def write(self, records: Sequence[Any], receipt: Receipt) -> None:
        self._unencoded.append((enumerate(records), receipt))
        self._encode_while_room()
        self._send()

    def retry(self, record: Any, receipt: Receipt, index: int) -> None:
        self._accept(record, receipt, index, self._failed.pop((id(receipt), index), None))

    def forget(self, receipt: Receipt, index: int) -> None:
        if entry := self._failed.pop((id(receipt), index), None):
            self._queues.remove(entry)

    def poll(self) -> None:
        for call in [call for call in self._calls if call.done()]:
            self._report(self._calls.pop(call), call.result())
        self._encode_while_room()
        self._send()

    def full(self) -> bool:
        return self._queues.size_bytes > _MAX_WAITING_BYTES

    def close(self) -> None:
        self._stream.client.close()

    def _encode_while_room(self) -> None:
        """`value` can make a batch any size, so the limit is applied record by record."""
        while self._unencoded and not self.full():
            records, receipt = self._unencoded[0]
            for index, record in records:
                self._accept(record, receipt, index, None)
                if self._queues.size_bytes > _MAX_WAITING_BYTES:
                    return
            self._unencoded.popleft()

    def _accept(
        self, record: Any, receipt: Receipt, index: int, entry: QueuedRecord | None
    ) -> None:
        """Queue a record. `entry` is the place that it holds from an earlier attempt."""
        encoded = self._encoder.encode(record)
        if entry and encoded.key not in (entry.key, None):
            self._queues.remove(entry)
            entry = None
        if entry is None and encoded.key is not None:
            entry = QueuedRecord(encoded.key, receipt, index, encoded.data, encoded.size_bytes)
            self._queues.add(entry)
        elif entry and encoded.data is not None:
            self._queues.resume(entry, encoded.data, encoded.size_bytes)
        if failure := encoded.failure:
            if entry:
                self._failed[id(receipt), index] = entry
            receipt.failed(index, failure.error, failure.cause)

    def _send(self) -> None:
        pacing = self._pacing
        while (ready := len(self._queues.ready)) and not pacing.is_paused():
            # A call that is not full waits for those under way, and fills up meanwhile.
            most, most_bytes = pacing.call_size()
            if len(self._calls) >= (pacing.max_calls if ready >= most else 1):
                return
            entries = self._queues.take(most, most_bytes)
            pacing.note_call(entries)
            self._calls[self._context.call(partial(put_records, self._stream, entries))] = entries

    def _report(self, entries: list[QueuedRecord], outcomes: _Outcomes) -> None:
        results = list(zip(entries, outcomes, strict=True))
        throttled = [entry for entry, failure in results if failure and failure.code in THROTTLED]
        self._pacing.note_reply([entry for entry, failure in results if not failure], throttled)
        if any(isinstance(failure.error, Unconfirmed) for failure in filter(None, outcomes)):
            self._pacing.pause(_REFUSED_PAUSE_S)
        delivered: list[Receipt] = []
        for entry, failure in results:
            if failure is None:
                self._queues.remove(entry)
                delivered.append(entry.receipt)
            else:
                self._queues.hold(entry)
                self._failed[id(entry.receipt), entry.index] = entry
                entry.receipt.failed(
                    entry.index, failure.error, failure.cause, maybe_written=failure.maybe_written
                )
        for _, group in groupby(delivered, key=id):
            receipts = list(group)
            receipts[0].delivered(len(receipts))
