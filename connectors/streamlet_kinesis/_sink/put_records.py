"""One PutRecords call, on an I/O thread, and whose fault each of its failures is."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamlet import Cause
from streamlet_kinesis._aws.errors import KinesisError, Unavailable, service_error
from streamlet_kinesis._aws.stream import KinesisStream
from streamlet_kinesis._sink.key_queues import QueuedRecord

_ENTRY = "PutRecordsEntry"
_LIMIT_AGE_S = 1.0


@dataclass(frozen=True, slots=True)
class SendFailure:
    error: Exception
    cause: Cause
    code: str = ""
    maybe_written: bool = False


def put_records(stream: KinesisStream, entries: Sequence[QueuedRecord]) -> list[SendFailure | None]:
    """For each entry, None if it was written."""
    try:
        limit = _max_record_bytes(stream, max(entry.size_bytes for entry in entries))
        # Kinesis would refuse the whole call for one record that is too large.
        sent = iter(_send(stream, [entry for entry in entries if entry.size_bytes <= limit]))
    except KinesisError as error:
        return [_failure(error)] * len(entries)
    return [next(sent) if e.size_bytes <= limit else _too_large(e, limit) for e in entries]


def _max_record_bytes(stream: KinesisStream, wanted_bytes: int) -> int:
    """The limit can be raised while the job runs, so no record is blamed by an old one."""
    summary = stream.summary.last
    if summary is None or summary.max_record_bytes < wanted_bytes:
        summary = stream.summary.get(max_age_s=_LIMIT_AGE_S)
    return summary.max_record_bytes


def _send(stream: KinesisStream, entries: Sequence[QueuedRecord]) -> list[SendFailure | None]:
    if not entries:
        return []
    records = [{"PartitionKey": entry.key, "Data": entry.data} for entry in entries]
    results = stream.call("PutRecords", Records=records).get("Records", [])
    if len(results) != len(records):
        results = [{}] * len(records)
    if any("SequenceNumber" in result for result in results):
        stream.client.refusals.succeeded(_ENTRY)
    return [None if "SequenceNumber" in result else _rejected(stream, result) for result in results]


def _rejected(stream: KinesisStream, result: dict[str, str]) -> SendFailure:
    code = result.get("ErrorCode", "InternalFailure")
    text = result.get("ErrorMessage", "the reply does not say whether the record was written")
    error = service_error("PutRecords", stream.address.name, code, text)
    return _failure(stream.client.refusals.judge(_ENTRY, error))


def _failure(error: KinesisError) -> SendFailure:
    cause = Cause.TRANSIENT if isinstance(error, Unavailable) else Cause.DESTINATION
    return SendFailure(error, cause, error.code, error.maybe_applied)


def _too_large(entry: QueuedRecord, limit_bytes: int) -> SendFailure:
    error = ValueError(
        f"the record and its key are {entry.size_bytes} bytes, and the stream takes "
        f"{limit_bytes}: shrink it, or raise the stream's maximum record size"
    )
    return SendFailure(error, Cause.RECORD)
