"""Lists a stream's shards as splits, and reports what was lost since the last listing."""

import logging
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec.structs import replace

from streamlet.connector import ConnectorError, Listing, Split
from streamlet_kinesis._aws.clock import readable
from streamlet_kinesis._aws.stream import KinesisStream, Shard, Summary
from streamlet_kinesis._source import gaps
from streamlet_kinesis._source.positions import AtTime, Earliest, Horizon, Position
from streamlet_kinesis._source.takeover import Takeover

StartAt: TypeAlias = Literal["earliest", "latest"] | datetime

_MAX_CLOCK_SKEW_S = 300  # Past this, AWS refuses every signature anyway.
_SUMMARY_AGE_S = 1.0

log = logging.getLogger("streamlet.kinesis")


def list_splits(
    stream: KinesisStream, listing: Listing[Position], start_at: StartAt | Takeover, *, finite: bool
) -> list[Split[Position]]:
    # Each shard's end brings a listing, and an account may describe only 20 streams a second.
    summary = stream.summary.get(max_age_s=0 if listing.restoring else _SUMMARY_AGE_S)
    clock = stream.client.clock
    now = Horizon(summary.created_ms, clock.now_s(), summary.retention_s)
    stop = AtTime(now, math.ceil(clock.at_most_s() * 1000) / 1000) if finite else None
    shards = stream.shards.get(max_age_s=0)

    starts: Mapping[str, Position]
    if not listing.first:
        starts = _later_positions(stream, summary, shards, listing, now)
    elif isinstance(start_at, Takeover):
        starts = start_at.positions(stream, summary, shards, listing, now)
    else:
        starts = dict.fromkeys(shards, _first_position(stream, start_at, now))
    return [
        # A closed shard is read to its end, or its children would never start.
        Split(id, starts[id], parents=shard.parents, stop=None if shard.closed else stop)
        for id, shard in shards.items()
    ]


def _first_position(stream: KinesisStream, start_at: StartAt, now: Horizon) -> Position:
    if start_at == "earliest":
        return Earliest(now)
    now_s = now.unread_since_s
    # LATEST would move each time it was asked for, skipping what came between.
    time_s = now_s if start_at == "latest" else start_at.timestamp()
    if time_s > now_s + _MAX_CLOCK_SKEW_S:
        raise ConnectorError(
            f"cannot start {stream} at {readable(time_s)}, as it is only {readable(now_s)} "
            'there: give a time in the past, or "latest"'
        )
    if time_s < now_s - now.retention_s:
        log.warning(
            "%s keeps records for %d hours, so it starts at its oldest, not at %s",
            stream,
            now.retention_s // 3600,
            readable(time_s),
        )
        return Earliest(now)
    time_s = math.floor(min(time_s, now_s) * 1000) / 1000
    return AtTime(replace(now, unread_since_s=time_s), time_s)


def _later_positions(
    stream: KinesisStream,
    summary: Summary,
    shards: Mapping[str, Shard],
    listing: Listing[Position],
    now: Horizon,
) -> dict[str, Position]:
    """Every shard starts at its beginning: it is new, or the user has accepted its gap."""
    afresh: dict[str, Position] = dict.fromkeys(shards, Earliest(now))
    for id in sorted(listing.known, key=lambda id: id in listing.ended):
        if message := gaps.remade(stream, summary, id, listing.known[id].horizon):
            listing.gap(message, list(listing.known))
            return afresh

    lost = {
        id: gaps.aged_out(stream, summary, id, position.horizon)
        for id, position in listing.known.items()
        if id not in shards and id not in listing.ended
    }
    positions = dict(listing.known)
    for id, shard in shards.items():
        if id not in positions:
            positions[id] = Earliest(_inherited(shard, positions, now))
        # A reader checks its own shard against the retention, so check only those with none.
        unwatched = id not in listing.known or (listing.restoring and id not in listing.ended)
        if unwatched and (message := gaps.past_retention(stream, summary, id, positions[id])):
            lost[id] = message
    if lost:
        first, *others = lost.values()
        listing.gap(f"{first} (other shards with a gap: {len(others)})" if others else first, lost)
    return afresh | {
        id: positions[id] for id in shards if id not in lost and id not in listing.known
    }


def _inherited(shard: Shard, positions: Mapping[str, Position], now: Horizon) -> Horizon:
    """A new shard's records are younger than whatever the job has read of its ancestors."""
    parents = [positions[id].horizon for id in shard.parents if id in positions]
    if parents:
        return max(parents, key=lambda horizon: horizon.unread_since_s)
    # Its parents came and went while the job was away.
    everything = [position.horizon for position in positions.values()]
    return min(everything, key=lambda horizon: horizon.unread_since_s, default=now)
