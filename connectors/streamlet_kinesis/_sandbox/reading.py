"""The operations that poll a shard."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamlet_kinesis._sandbox.faults import Refusal
from streamlet_kinesis._sandbox.service import Reply, RequestBody, Service, StreamRequest, operation
from streamlet_kinesis._sandbox.shard import StoredShard
from streamlet_kinesis._sandbox.tokens import from_token, to_token

PositionType = Literal[
    "TRIM_HORIZON", "LATEST", "AT_TIMESTAMP", "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER"
]


class StartingPosition(RequestBody):
    type: PositionType
    sequence_number: str | None = None
    timestamp: float | None = None

    def offset_in(self, shard: StoredShard, now: float) -> int:
        match self.type:
            case "TRIM_HORIZON":
                return shard.oldest
            case "LATEST":
                return shard.end
            case "AT_TIMESTAMP" if self.timestamp is not None:
                time = int(self.timestamp * 1000) / 1000
                if time > now:
                    raise Refusal(
                        "InvalidArgumentException",
                        "The timestampInMillis parameter cannot be greater than the "
                        f"currentTimestampInMillis: {time * 1000:.0f} is after {now * 1000:.0f}",
                    )
                return shard.offset_at(time)
            case "AT_SEQUENCE_NUMBER" | "AFTER_SEQUENCE_NUMBER" if self.sequence_number:
                return shard.offset_of(self.sequence_number, after=self.type.startswith("AFTER"))
        raise Refusal("InvalidArgumentException", f"{self.type} needs a value to start from")


class ShardIterator(Struct, array_like=True):
    arn: str
    stream_serial: int
    shard_id: str
    offset: int
    issued_at: float


class GetShardIterator(StreamRequest):
    shard_id: str
    shard_iterator_type: PositionType
    starting_sequence_number: str | None = None
    timestamp: float | None = None


@operation
def get_shard_iterator(service: Service, request: GetShardIterator) -> Reply:
    stream, now = service.stream(request), service.clock.now()
    shard = stream.shard(request.shard_id)
    start = StartingPosition(
        request.shard_iterator_type, request.starting_sequence_number, request.timestamp
    )
    iterator = ShardIterator(stream.arn, stream.serial, shard.id, start.offset_in(shard, now), now)
    return {"ShardIterator": to_token(iterator)}


class GetRecords(RequestBody):
    shard_iterator: str
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 10_000


@operation
def get_records(service: Service, request: GetRecords) -> Reply:
    iterator, now = from_token(request.shard_iterator, ShardIterator), service.clock.now()
    if now - iterator.issued_at > service.settings.iterator_ttl_s:
        raise Refusal("ExpiredIteratorException", "Iterator expired")
    stream = service.find(iterator.arn)
    if stream.serial != iterator.stream_serial:
        raise Refusal("ResourceNotFoundException", f"Stream {stream.name} not found")
    shard = stream.shard(iterator.shard_id)
    metered = service.settings.enforce_rates
    if metered and not (shard.read_calls.allows(now) and shard.read_bytes.allows(now)):
        raise Refusal("ProvisionedThroughputExceededException", f"Rate exceeded for {shard.id}")
    page, iterator.offset = read_page(service, shard, iterator.offset, request.limit)
    if metered:
        shard.read_calls.spend(1)
        shard.read_bytes.spend(sum(len(record.data) for record in page["Records"]))
    if "ChildShards" not in page:
        iterator.issued_at = now
        page["NextShardIterator"] = to_token(iterator)
    return page


def read_page(service: Service, shard: StoredShard, offset: int, limit: int) -> tuple[Reply, int]:
    """Return a page, with `ChildShards` if it is the shard's last, and the offset after it."""
    settings = service.settings
    records, offset = shard.read(offset, min(limit, settings.page_records), settings.page_bytes)
    page: Reply = {
        "Records": records,
        "MillisBehindLatest": shard.millis_behind(offset, service.clock.now()),
    }
    if shard.closed_at is not None and offset == shard.end and limit:
        page["ChildShards"] = shard.describe_children()
    return page, offset
