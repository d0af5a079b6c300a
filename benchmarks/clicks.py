"""The input of every workload, and the output that each contender must give.

All of it is made and checked a piece at a time, so that ten million records take little memory.
"""

from collections import Counter
from datetime import UTC, datetime, timedelta
from zlib import crc32

import msgspec

SHARDS = 32
USERS = 25_000
START = datetime(2026, 1, 1, tzinfo=UTC)
SPAN_S = 120
"""However many clicks there are, they span two one-minute windows."""
CLOSER = "closer"
"""The user of each partition's last click, which closes the windows of a job that never ends."""
WINDOW_S = 60
EVERY_S = {"window": 60, "sliding": 12}
"""How often a window starts, in each job that has them."""

_PAGES = [f"/products/{n}" if n % 10 else "/health" for n in range(5000)]
_REFERRERS = [f"https://example.com/search?q={n}" for n in range(997)]


class Click(msgspec.Struct, gc=False):
    id: int
    user: str
    page: str
    at: datetime
    referrer: str
    agent: str = "Mozilla/5.0 (X11; Linux)"


class Visit(msgspec.Struct, gc=False):
    id: int
    user: str
    page: str
    at: datetime


class Views(msgspec.Struct, gc=False):
    start: float
    views: int


decode_visit = msgspec.json.Decoder(Visit).decode
_decode_views = msgspec.json.Decoder(Views).decode


def click(number, at, user):
    """About 180 bytes of JSON. One in ten is a health check."""
    return Click(number, user, _PAGES[number % 5000], at, _REFERRERS[number % 997])


def _clicks(count, shard):
    """The users take turns in a scattered order, and each keeps to one shard."""
    step = timedelta(seconds=SPAN_S) / count
    users = ((turn, turn * 7919 % USERS) for turn in range(USERS))
    turns = [(turn, f"user-{user:06}") for turn, user in users if user % SHARDS == shard]
    for first in range(0, count, USERS):
        for turn, user in turns:
            if (number := first + turn) < count:
                yield click(number, START + step * number, user)


def records(count, shard):
    """One shard's keys and payloads, in time order."""
    encode = msgspec.json.Encoder().encode
    for made in _clicks(count, shard):
        yield made.user, encode(made)
    yield CLOSER, encode(click(0, START + timedelta(hours=1), CLOSER))


def due(job, count, shard):
    """The digest of what a job makes of one shard."""
    clicks = _clicks(count, shard)
    if job in EVERY_S:
        return _digest(_count_views(clicks, EVERY_S[job]))
    if job == "no-window":
        kept = (c for c in clicks if c.id % 1000 == 1)
    else:
        kept = (c for c in clicks if c.page != "/health")
    return _digest((c.user.encode(), Visit(c.id, c.user, c.page, c.at)) for c in kept)


def found(job, keys, values):
    """The digest of some of a job's output."""
    rows = zip(keys, map(_decode_views if job in EVERY_S else decode_visit, values), strict=True)
    closer = CLOSER.encode()
    return _digest(row for row in rows if row[0] != closer)


def _count_views(clicks, every_s):
    latest_starts = Counter((c.user, c.at.timestamp() // every_s * every_s) for c in clicks)
    views = Counter()
    for (user, start), count in latest_starts.items():
        for earlier_s in range(0, WINDOW_S, every_s):
            views[user, start - earlier_s] += count
    return ((user.encode(), Views(start, count)) for (user, start), count in views.items())


def _digest(rows):
    """A count and a sum of checksums. Digests add up, in any order and from any process."""
    checksums = list(map(crc32, map(msgspec.msgpack.Encoder().encode, rows)))
    return Counter(records=len(checksums), checksum=sum(checksums))
