"""Turns a page into a chunk. Every record passes here, so the work for each is kept small."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import takewhile

from msgspec.structs import replace

from streamlet.connector import Chunk, Details
from streamlet_kinesis._aws.pages import Page, StreamRecord
from streamlet_kinesis._source.aggregates import MAGIC, unpack
from streamlet_kinesis._source.positions import After, Finished, Horizon, Position, Unfinished


class SubRecord(StreamRecord, kw_only=True, gc=False):
    """One of the records inside an aggregate."""

    index: int
    is_last: bool


def to_chunk(
    page: Page, start: Unfinished, asked_s: float, stop_s: float | None
) -> Chunk[Position]:
    """`page` follows `start`. Kinesis made it at `asked_s`, by its own clock, or later."""
    records = page.records
    passed_stop = False
    if stop_s is not None and records and records[-1].arrived_s > stop_s:
        records = list(takewhile(lambda record: record.arrived_s <= stop_s, records))
        passed_stop = True
    ended = page.ends_shard and not passed_stop
    caught_up = page.lag_s == 0 and not passed_stop

    position: Unfinished = start
    if records:
        last = records[-1]
        position = After(replace(start.horizon, unread_since_s=last.arrived_s), last.sequence)
    if not page.ends_shard and (caught_up or not page.records):
        position = _advance_horizon(position, asked_s - page.lag_s)

    payloads = [record.data for record in records]
    # An aggregate begins with MAGIC. Text, JSON and gzip sort below it, so `max` rules one out.
    if payloads and max(payloads) >= MAGIC:
        records = _unpacked(records, start)
        payloads = [record.data for record in records]

    # A busy shard may never report a lag of 0, so an empty page from after the stop also ends it.
    quiet_past_stop = (
        stop_s is not None and not page.records and (caught_up or asked_s - page.lag_s > stop_s)
    )
    return Chunk(
        payloads,
        Finished(position.horizon) if ended else position,
        details=_describer(records, start.horizon),
        arrivals=lambda: [record.arrived_s for record in records],
        caught_up=caught_up,
        ended=ended,
        stopped=not ended and (passed_stop or quiet_past_stop),
        lag_s=page.lag_s,
    )


def _advance_horizon(position: Unfinished, time_s: float) -> Unfinished:
    inside_aggregate = isinstance(position, After) and position.sub is not None
    if inside_aggregate or time_s <= position.horizon.unread_since_s:
        return position
    return replace(position, horizon=replace(position.horizon, unread_since_s=time_s))


def _unpacked(records: list[StreamRecord], start: Unfinished) -> list[StreamRecord]:
    unpacked: list[StreamRecord] = []
    for record in records:
        if (inside := unpack(record.data)) is None:
            unpacked.append(record)
            continue
        sequence, arrived_s, last = record.sequence, record.arrived_s, len(inside) - 1
        first = 0
        if isinstance(start, After) and start.sub is not None and start.sequence == sequence:
            first = start.sub + 1
        unpacked += [
            SubRecord(data, sequence, arrived_s, key, index=index, is_last=index == last)
            for index, (key, data) in enumerate(inside[first:], first)
        ]
    return unpacked


def _describer(records: list[StreamRecord], horizon: Horizon) -> Callable[[int], Details[Position]]:
    def describe(index: int) -> Details[Position]:
        record = records[index]
        place, sub = record.sequence, None
        if isinstance(record, SubRecord):
            place, sub = f"{place}:{record.index}", None if record.is_last else record.index
        reached = Horizon(horizon.stream_created_ms, record.arrived_s, horizon.retention_s)
        return Details(
            After(reached, record.sequence, sub),
            place,
            key=None if record.key is None else record.key.encode(),
            time=datetime.fromtimestamp(record.arrived_s, UTC),
        )

    return describe
