"""One stream: what it is, and which shards it has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from streamlet import InvalidJob
from streamlet_kinesis._aws.errors import Unavailable
from streamlet_kinesis._aws.names import StreamAddress
from streamlet_kinesis._aws.ttl_cache import TtlCache

if TYPE_CHECKING:
    import boto3

SessionFactory: TypeAlias = Callable[[], "boto3.Session"]


@dataclass(frozen=True, slots=True)
class Summary:
    arn: str
    created_ms: int
    retention_s: int
    max_record_bytes: int
    keeps_key_order: bool


@dataclass(frozen=True, slots=True)
class Shard:
    parents: tuple[str, ...]
    closed: bool


class KinesisStream:
    """Calls about one stream, from any thread.

    A source has one in each process, and so has each writer. `summary` and `shards` are cached, and
    each caller says how old an answer it can use.
    """

    def __init__(self, address: StreamAddress, session: SessionFactory | None) -> None:
        from streamlet_kinesis._aws.client import Client  # boto3 is slow to import.

        self.address = address
        self.client = Client(address, session)
        self.summary = TtlCache(self._confirmed_summary)
        self.shards = TtlCache(self._confirmed_shards)

    def __str__(self) -> str:
        return str(self.address)

    def call(self, operation: str, **parameters: object) -> dict[str, Any]:
        """Call an operation that names the stream."""
        return self.client.call(operation, **self.address.parameters, **parameters)

    def _confirmed_summary(self) -> Summary:
        """A new creation time or retention can stop the job, so a change is asked about again."""
        summary = self._describe()
        return summary if self.summary.last in (None, summary) else self._describe()

    def _confirmed_shards(self) -> dict[str, Shard]:
        """A shard that is left out is a gap, or is forgotten and later read again. So a listing
        that differs from the last is made twice, and a shard is gone only if both lack it."""
        shards = self._list_shards()
        if shards != self.shards.last:
            shards |= self._list_shards()
        return dict(sorted(shards.items()))  # Ids rise, so parents come before their children.

    def _describe(self) -> Summary:
        found = self.call("DescribeStreamSummary").get("StreamDescriptionSummary")
        if not found:
            raise Unavailable(f"the reply about {self} is not from Kinesis: check AWS_ENDPOINT_URL")
        if found["StreamStatus"] == "CREATING":
            raise Unavailable(f"{self} is still being created: wait until it is ACTIVE")
        return Summary(
            arn=found["StreamARN"],
            created_ms=round(found["StreamCreationTimestamp"].timestamp() * 1000),
            retention_s=found["RetentionPeriodHours"] * 3600,
            max_record_bytes=found.get("MaxRecordSizeInKiB", 1024) * 1024,
            keeps_key_order=found.get("RecordDistributionStrategy") != "AUTO",
        )

    def _list_shards(self) -> dict[str, Shard]:
        replies = [self.call("ListShards")]
        while token := replies[-1].get("NextToken"):
            # Kinesis refuses a token beside the stream's name, which boto3's paginator sends.
            replies.append(self.client.call("ListShards", NextToken=token))
        shards = {s["ShardId"]: _shard(s) for reply in replies for s in reply.get("Shards", ())}
        if not shards or not all("Shards" in reply for reply in replies):
            raise Unavailable(f"the list of the shards of {self} came back incomplete")
        return shards


def _shard(found: dict[str, Any]) -> Shard:
    parents = (found.get("ParentShardId"), found.get("AdjacentParentShardId"))
    closed = "EndingSequenceNumber" in found["SequenceNumberRange"]
    return Shard(tuple(filter(None, parents)), closed)


def check_session(session: object) -> None:
    if session is not None and not callable(session):
        raise InvalidJob(
            "session must be a function that makes a boto3 session, so that it can be made again "
            'when its credentials expire: session=lambda: boto3.Session(profile_name="...")'
        )
