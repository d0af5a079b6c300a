"""Decodes replies straight into Structs: botocore's parser costs some thirty times as much."""

from typing import Any

import msgspec

from streamlet_kinesis._aws.errors import Unavailable


class StreamRecord(msgspec.Struct, gc=False):
    data: bytes = msgspec.field(name="Data")
    sequence: str = msgspec.field(name="SequenceNumber")
    arrived_s: float = msgspec.field(name="ApproximateArrivalTimestamp")
    key: str | None = msgspec.field(name="PartitionKey", default=None)


class Page(msgspec.Struct):
    """A reply to GetRecords, or one event of a subscription."""

    # Required, so that no stray `{}` is taken for the end of a shard.
    records: list[StreamRecord] = msgspec.field(name="Records")
    behind_ms: float | None = msgspec.field(name="MillisBehindLatest", default=None)
    iterator: str | None = msgspec.field(name="NextShardIterator", default=None)
    continuation: str | None = msgspec.field(name="ContinuationSequenceNumber", default=None)
    children: list[Any] | None = msgspec.field(name="ChildShards", default=None)

    @property
    def ends_shard(self) -> bool:
        """By its own account. `ShardReader` confirms an end that names no children."""
        return self.iterator is None and self.continuation is None

    @property
    def lag_s(self) -> float:
        return (self.behind_ms or 0) / 1000


_DECODER = msgspec.json.Decoder(Page)


def decode_page(body: bytes) -> Page | None:
    """The page that `body` holds as JSON, if it does."""
    try:
        return _DECODER.decode(body)
    except (ValueError, RecursionError):
        return None


def take_page(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """botocore's `before-parse` hook. What we cannot decode is left to botocore."""
    if response_dict["status_code"] == 200 and (page := decode_page(response_dict["body"])):
        customized_response_dict["Page"] = page
        response_dict["body"] = b"{}"


def page_of(reply: dict[str, Any]) -> Page:
    """The page in a reply to GetRecords, whichever parser read it."""
    if isinstance(page := reply.get("Page"), Page):
        return page
    try:
        records = [
            StreamRecord(
                found["Data"],
                found["SequenceNumber"],
                found["ApproximateArrivalTimestamp"].timestamp(),
                found.get("PartitionKey"),
            )
            for found in reply["Records"]
        ]
    except KeyError as missing:
        raise Unavailable(f"a reply to GetRecords has no {missing}") from None
    iterator, children = reply.get("NextShardIterator"), reply.get("ChildShards")
    return Page(records, reply.get("MillisBehindLatest"), iterator, children=children)
