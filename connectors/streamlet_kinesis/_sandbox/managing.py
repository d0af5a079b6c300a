"""The operations that create, describe, reshard and delete streams. Each takes effect at once."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from streamlet_kinesis._sandbox.faults import Refusal
from streamlet_kinesis._sandbox.service import Reply, RequestBody, Service, StreamRequest, operation
from streamlet_kinesis._sandbox.shard import StoredShard
from streamlet_kinesis._sandbox.stream import StoredStream
from streamlet_kinesis._sandbox.tokens import from_token, to_token

Count = Annotated[int, Meta(ge=1, le=10_000)]
HashKey = Annotated[str, Meta(pattern=r"^(0|[1-9][0-9]{0,38})\Z")]


class CreateStream(RequestBody):
    stream_name: str
    shard_count: Count = 4
    max_record_kib: Annotated[int, Meta(ge=1024, le=10240)] = field(
        default=1024, name="MaxRecordSizeInKiB"
    )
    record_distribution_strategy: Literal["AUTO", "USER_PARTITION_KEY"] = "USER_PARTITION_KEY"


@operation
def create_stream(service: Service, request: CreateStream) -> Reply:
    stream = service.create(request.stream_name, request.shard_count)
    stream.max_record_bytes = request.max_record_kib * 1024
    stream.needs_keys = request.record_distribution_strategy != "AUTO"
    return {}


class DeleteStream(StreamRequest):
    enforce_consumer_deletion: bool = False


@operation
def delete_stream(service: Service, request: DeleteStream) -> Reply:
    stream = service.stream(request)
    consumers = service.consumers_of(stream)
    if consumers and not request.enforce_consumer_deletion:
        raise Refusal("ResourceInUseException", f"Stream {stream.name} has registered consumers")
    for consumer in consumers:
        consumer.deleted_at = 0
    del service.streams[stream.arn]
    return {}


@operation
def list_streams(service: Service, request: RequestBody) -> Reply:
    names = sorted(stream.name for stream in service.streams.values())
    return {"StreamNames": names, "HasMoreStreams": False}


@operation
def describe_stream_summary(service: Service, request: StreamRequest) -> Reply:
    stream = service.stream(request)
    return {
        "StreamDescriptionSummary": {
            **_describe(stream),
            "OpenShardCount": len(stream.open_shards),
            "ConsumerCount": len(service.consumers_of(stream)),
            "MaxRecordSizeInKiB": stream.max_record_bytes // 1024,
            "RecordDistributionStrategy": "USER_PARTITION_KEY" if stream.needs_keys else "AUTO",
        }
    }


class DescribeStream(StreamRequest):
    limit: Count = 100
    exclusive_start_shard_id: str = ""


@operation
def describe_stream(service: Service, request: DescribeStream) -> Reply:
    stream = service.stream(request)
    shards = [shard for shard in stream.shards() if shard.id > request.exclusive_start_shard_id]
    page = [shard.describe() for shard in shards[: min(request.limit, 100)]]
    more = len(page) < len(shards)
    return {"StreamDescription": {**_describe(stream), "Shards": page, "HasMoreShards": more}}


class ShardFilter(RequestBody):
    type: Literal[
        "AFTER_SHARD_ID",
        "AT_TRIM_HORIZON",
        "FROM_TRIM_HORIZON",
        "AT_LATEST",
        "AT_TIMESTAMP",
        "FROM_TIMESTAMP",
    ] = "FROM_TRIM_HORIZON"
    shard_id: str = ""
    timestamp: float = 0

    def admits(self, shard: StoredShard, stream: StoredStream) -> bool:
        if self.type == "AT_LATEST":
            return shard.closed_at is None
        time = max(self.timestamp, stream.horizon, stream.created_at)
        if self.type.startswith("AT_") and shard.opened_at > time:
            return False
        return shard.id > self.shard_id and (shard.closed_at is None or shard.closed_at >= time)


class ListShards(StreamRequest):
    next_token: str | None = None
    exclusive_start_shard_id: str = ""
    max_results: Count = 1000
    shard_filter: ShardFilter | None = None


class NextToken(Struct, array_like=True):
    arn: str
    after: str
    filter: ShardFilter
    issued_at: float


@operation
def list_shards(service: Service, request: ListShards) -> Reply:
    now = service.clock.now()
    if request.next_token is None:
        arn, wanted = service.stream(request).arn, request.shard_filter or ShardFilter()
        token = NextToken(arn, request.exclusive_start_shard_id, wanted, now)
    elif request != ListShards(next_token=request.next_token, max_results=request.max_results):
        raise Refusal(
            "InvalidArgumentException",
            "NextToken cannot be provided together with a stream, a start or a ShardFilter",
        )
    else:
        token = from_token(request.next_token, NextToken)
    if now - token.issued_at > service.settings.token_ttl_s:
        raise Refusal("ExpiredNextTokenException", "The NextToken has expired")
    stream = service.find(token.arn)
    shards = [s for s in stream.shards() if s.id > token.after and token.filter.admits(s, stream)]
    page = shards[: min(request.max_results, service.settings.list_page_shards)]
    reply: Reply = {"Shards": [shard.describe() for shard in page]}
    if len(page) < len(shards):
        reply["NextToken"] = to_token(NextToken(token.arn, page[-1].id, token.filter, now))
    return reply


class SplitShard(StreamRequest):
    shard_to_split: str
    new_starting_hash_key: HashKey


@operation
def split_shard(service: Service, request: SplitShard) -> Reply:
    stream = service.stream(request)
    service.check_room_for_shards(1)
    stream.split(stream.open_shard(request.shard_to_split), int(request.new_starting_hash_key))
    return {}


class MergeShards(StreamRequest):
    shard_to_merge: str
    adjacent_shard_to_merge: str


@operation
def merge_shards(service: Service, request: MergeShards) -> Reply:
    stream = service.stream(request)
    stream.merge(*map(stream.open_shard, [request.shard_to_merge, request.adjacent_shard_to_merge]))
    return {}


class UpdateShardCount(StreamRequest):
    target_shard_count: Count
    scaling_type: Literal["UNIFORM_SCALING"]


@operation
def update_shard_count(service: Service, request: UpdateShardCount) -> Reply:
    stream = service.stream(request)
    current, target = len(stream.open_shards), request.target_shard_count
    if not current / 2 <= target <= current * 2:
        raise Refusal(
            "InvalidArgumentException",
            f"UpdateShardCount can at most double or halve the {current} open shards",
        )
    service.check_room_for_shards(target - current)
    stream.rescale(target)
    return {
        "StreamName": stream.name,
        "StreamARN": stream.arn,
        "CurrentShardCount": current,
        "TargetShardCount": target,
    }


class ChangeRetention(StreamRequest):
    retention_period_hours: Annotated[int, Meta(ge=24, le=8760)]


@operation
def increase_stream_retention_period(service: Service, request: ChangeRetention) -> Reply:
    stream = service.stream(request)
    if request.retention_period_hours < stream.retention_hours:
        raise Refusal("InvalidArgumentException", "That is shorter than the current retention")
    stream.shards()  # What has aged out stays gone.
    stream.retention_hours = request.retention_period_hours
    return {}


@operation
def decrease_stream_retention_period(service: Service, request: ChangeRetention) -> Reply:
    stream = service.stream(request)
    if request.retention_period_hours > stream.retention_hours:
        raise Refusal("InvalidArgumentException", "That is longer than the current retention")
    stream.retention_hours = request.retention_period_hours
    return {}


def _describe(stream: StoredStream) -> Reply:
    return {
        "StreamName": stream.name,
        "StreamARN": stream.arn,
        "StreamStatus": "ACTIVE",
        "StreamModeDetails": {"StreamMode": "PROVISIONED"},
        "RetentionPeriodHours": stream.retention_hours,
        "StreamCreationTimestamp": stream.created_at,
        "EnhancedMonitoring": [{"ShardLevelMetrics": []}],
        "EncryptionType": "NONE",
    }
