"""The operations that put records."""

import random
from typing import Annotated

from msgspec import Meta

from streamlet_kinesis._sandbox.faults import ENTRY, LoggedCall, Refusal
from streamlet_kinesis._sandbox.managing import HashKey
from streamlet_kinesis._sandbox.service import Reply, Service, StreamRequest, operation
from streamlet_kinesis._sandbox.settings import MIB
from streamlet_kinesis._sandbox.shard import StoredShard
from streamlet_kinesis._sandbox.stream import HASH_KEYS, StoredStream, hash_key

MAX_CALL_BYTES = 10 * MIB


class PutEntry(StreamRequest, kw_only=True):
    """A whole PutRecord call, or one entry of PutRecords, which names no stream."""

    data: bytes
    partition_key: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    explicit_hash_key: HashKey | None = None

    @property
    def size_bytes(self) -> int:
        return len(self.data) + len((self.partition_key or "").encode())


@operation
def put_record(service: Service, request: PutEntry) -> Reply:
    stream = service.stream(request)
    return _put(service, stream, _route(stream, request), request)


class PutRecords(StreamRequest):
    records: Annotated[list[PutEntry], Meta(min_length=1, max_length=500)]


@operation
def put_records(service: Service, request: PutRecords) -> Reply:
    stream = service.stream(request)
    # One invalid entry refuses the whole call, before anything is stored.
    routed = [(entry, _route(stream, entry)) for entry in request.records]
    if sum(entry.size_bytes for entry in request.records) > MAX_CALL_BYTES:
        raise Refusal("InvalidArgumentException", "Records size exceeds 10 MiB limit")
    order = -1 if service.settings.reorder_puts else 1
    results = [_try_put(service, stream, shard, entry) for entry, shard in routed[::order]][::order]
    return {"Records": results, "FailedRecordCount": sum("ErrorCode" in r for r in results)}


def _route(stream: StoredStream, entry: PutEntry) -> StoredShard:
    if entry.size_bytes > stream.max_record_bytes:
        raise Refusal(
            "ValidationException",
            f"A record's data must have length less than or equal to {stream.max_record_bytes}",
        )
    if not stream.needs_keys:
        return random.choice(stream.open_shards)
    if entry.partition_key is None:
        raise Refusal("ValidationException", "PartitionKey must not be null")
    key = int(entry.explicit_hash_key or hash_key(entry.partition_key))
    if key >= HASH_KEYS:
        raise Refusal("InvalidArgumentException", f"ExplicitHashKey {key} is not below 2^128")
    return stream.shard_for(key)


def _try_put(service: Service, stream: StoredStream, shard: StoredShard, entry: PutEntry) -> Reply:
    fields = {"PartitionKey": entry.partition_key, "Data": entry.data}
    call = LoggedCall(ENTRY, fields, stream.name, shard.id)
    try:
        service.faults.apply(call)
        return _put(service, stream, shard, entry)
    except Refusal as refusal:
        call.error = refusal.code
        return {"ErrorCode": refusal.code, "ErrorMessage": str(refusal)}


def _put(service: Service, stream: StoredStream, shard: StoredShard, entry: PutEntry) -> Reply:
    if service.settings.enforce_rates:
        now = service.clock.now()
        if not (shard.written_records.allows(now) and shard.written_bytes.allows(now)):
            raise Refusal("ProvisionedThroughputExceededException", f"Rate exceeded for {shard.id}")
        shard.written_records.spend(1)
        shard.written_bytes.spend(entry.size_bytes)
    offsets = service.store(stream, shard, [entry.data], [entry.partition_key])
    return {"ShardId": shard.id, "SequenceNumber": shard.sequences(offsets)[0]}
