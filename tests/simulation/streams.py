"""A sharded stream with a history of splits and merges, and the source that reads it."""

from dataclasses import dataclass, field

import msgspec

from streamlet import TransientError
from streamlet.connector import Chunk, Details, Source, Split, SplitReader

KEYS = 6
SECOND = 1_000_000
MAX_DELAY_S = 15


class Event(msgspec.Struct, frozen=True, array_like=True):
    source: str
    """Empty once a window or a timer has held it, as no position then says when it is due."""
    number: int
    key: int
    at: int
    path: str = ""
    """Tells the copies of one record apart."""
    mended: bool = False

    @property
    def name(self):
        return f"{self.source}{self.number}{self.path}" if self.source else self.path


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Event).decode


@dataclass
class Shard:
    """It takes the records of `keys` whose numbers are from `opens` to just before `closes`."""

    id: str
    keys: range
    opens: int = 0
    parents: tuple = ()
    closes: int | None = None
    events: list = field(default_factory=list)


class History:
    """Everything that a stream will ever hold. A live one reveals it as time goes by."""

    def __init__(self, world, name, *, live, one_shard, stragglers, lulls, may_skip=True):
        random = world.random
        self.name = name
        self.live = live
        self.shards = {}
        self.events = []
        self.aged_out = set()
        self.from_latest = live and may_skip and random.random() < 0.3
        self.first_wanted = None if self.from_latest else 0
        """Where the job first began to read. It may never skip anything from there on."""
        self._clock = world.clock
        count = random.randint(0, 24) * world.size
        self._per_s = count / random.uniform(0.3, 1.5 * world.size)
        self.at_first = random.randint(0, count // 2) if live else count

        self._lull_before = random.randint(self.at_first, count)
        self._lull_ends_at = random.uniform(1, 3) if live and lulls else 0

        width = KEYS // (1 if one_shard else random.choice([1, 2, 3]))
        for start in range(0, KEYS, width):
            self._open(range(start, start + width))
        reshards = 0 if one_shard else random.choice([0, 0, 1, 2, 4])
        reshard_before = [random.randint(0, count) for _ in range(reshards)]
        time_s, stride_s = 1000, random.choice([2, 8, 40])
        for number in range(count + 1):
            for _ in range(reshard_before.count(number)):
                self._reshard(random)
            if number < count:
                time_s += random.randint(0, stride_s)
                most_s = MAX_DELAY_S * (8 if stragglers and random.random() < 0.3 else 1)
                self._add(random.randrange(KEYS), time_s - random.randint(0, most_s))

    def written(self):
        now = self._clock.now
        most = self._lull_before if now < self._lull_ends_at else len(self.events)
        return min(most, self.at_first + int(now * self._per_s))

    def open_shards(self):
        shards = (shard for shard in self.shards.values() if shard.closes is None)
        return sorted(shards, key=lambda shard: shard.keys.start)

    def wanted(self, events):
        first = self.first_wanted
        return [] if first is None else [event for event in events if event.number >= first]

    def describe(self):
        for shard in self.shards.values():
            parents = f" after {' and '.join(shard.parents)}" if shard.parents else ""
            events = " ".join(f"{e.name}:k{e.key}@{e.at // SECOND}" for e in shard.events)
            yield f"{shard.id}{parents}: {events}{'' if shard.closes is None else ' END'}"

    def _add(self, key, time_s):
        self.events.append(Event(self.name, len(self.events), key, time_s * SECOND))
        next(s for s in self.open_shards() if key in s.keys).events.append(self.events[-1])

    def _open(self, keys, *parents):
        name = f"{self.name}-shard-{len(self.shards)}"
        self.shards[name] = Shard(name, keys, len(self.events), tuple(p.id for p in parents))
        for parent in parents:
            parent.closes = len(self.events)

    def _reshard(self, random):
        shards = self.open_shards()
        index = random.randrange(len(shards))
        keys = shards[index].keys
        if len(keys) > 1 and (len(shards) == 1 or random.random() < 0.5):
            self._open(keys[: len(keys) // 2], shards[index])
            self._open(keys[len(keys) // 2 :], shards[index])
        else:
            left, right = shards[max(index, 1) - 1 :][:2]
            self._open(range(left.keys.start, right.keys.stop), left, right)


class ShardedSource(Source):
    """A position is the lowest record number that is still to be read."""

    position_type = int

    def __init__(self, world, history, format):
        random = world.random
        self.format = format
        self.finite = not history.live
        self.list_every_s = random.choice([0.5, 30])
        self.max_open_splits = random.choice([None, None, 1]) if self.finite else None
        self.world = world
        self.history = history
        self.page = random.choice([2, 5, 20])
        self.has_details = random.random() < 0.7
        self._waits = random.random() < 0.2
        self._ages_out = random.random() < 0.3

    def splits(self, listing):
        history = self.history
        self.world.inside_call()
        if self.world.strikes("listing error"):
            raise TransientError("injected: the listing was throttled")
        if self._ages_out:
            history.aged_out |= listing.ended
        written = history.written()
        start = written if listing.first and history.from_latest else 0
        return [
            Split(shard.id, start, parents=shard.parents, stop=written if self.finite else None)
            for shard in history.shards.values()
            if shard.opens <= written and shard.id not in history.aged_out
        ]

    def open(self, split, position):
        self.world.note(f"opens {split.id} at {position}")
        if self.history.first_wanted is None:
            self.history.first_wanted = position
        reader = _WaitingReader if self._waits else _Reader
        return reader(self, self.history.shards[split.id], position)


class _Reader(SplitReader):
    def __init__(self, source, shard, position):
        self._source = source
        self._shard = shard
        self._position = position

    def read(self):
        source, shard, random = self._source, self._shard, self._source.world.random
        source.world.hang("read hangs")
        if source.world.strikes("read error"):
            raise TransientError("injected: the read was throttled")
        written = source.history.written()
        unread = [event for event in shard.events if self._position <= event.number < written]
        events = unread[: random.randint(0 if random.random() < 0.2 else 1, source.page)]
        if events:
            self._position = events[-1].number + 1
        # The end may come with the last records, or on a page of its own.
        at_tip = not unread or (events == unread and random.random() < 0.7)
        ended = at_tip and shard.closes is not None and shard.closes <= written
        self.pause_s = 0.4 if at_tip else 0.0

        def details(index):
            return Details(events[index].number + 1, events[index].name)

        return Chunk(
            [encode(event) for event in events],
            self._position,
            details=details if source.has_details else None,
            caught_up=at_tip,
            ended=ended,
            stopped=at_tip and source.finite and not ended,
        )


class _WaitingReader(_Reader):
    def wait(self):
        self._source.world.inside_call()
        if self._source.world.strikes("read error"):
            raise TransientError("injected: the subscription broke")
        return True
