"""Every kind of join gives what a nested loop gives, whatever happens to the job meanwhile."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from math import inf
from random import Random

import pytest

from streamlet import Job, Sliding, Tumbling
from streamlet.testing import Harness
from tests.joins.support import Row, keyed, stamped
from tests.support.connectors import unused_sink
from tests.support.scale import scaled

MAX_DELAY = 4
END = 10_000
MICROSECOND = 1e-6
SIDES = "left", "right"
HOWS = "inner", "left", "right", "outer"
SEEDS = range(scaled(1, soak=40))


@dataclass(frozen=True)
class Arrival:
    row: Row
    watermark: float
    """That of the join, as the row reached it."""


def play(seed, join, *, with_itself=False):
    """Send batches in disorder, with restarts. Return each side's arrivals, and the outputs."""
    random, ids, job = Random(seed), count(), Job("j")
    sources = SIDES[:1] if with_itself else SIDES
    streams = [keyed(job, id, max_delay=MAX_DELAY) for id in sources]
    pairs = join(streams[0], streams[-1], types=(Row, Row), id="j")
    stamped(pairs).sink(unused_sink(), id="pairs")
    pairs.late.sink(unused_sink(), id="late")

    def batch(now):
        rows = [
            Row(random.choice("abcde"), now + random.choice([0, 0, -1, -3, -4, -7, -12]), next(ids))
            for _ in range(random.randint(1, 10))
        ]
        return [*rows, Row(f"once {next(ids)}", now, next(ids))]

    arrivals = {id: [] for id in sources}
    memory = random.choice(["1GiB", "4KiB", 0])
    restarts, crowds = random.sample(range(16), 2), random.sample(range(16), 2)
    with Harness(job, parallelism=random.randint(1, 2), state_memory=memory) as h:
        for turn in range(16):
            now, source = 100 + 2 * turn + random.randint(0, 2), random.choice(sources)
            rows = batch(now)
            if turn in crowds:  # More than a key's row holds.
                rows += [Row("a", now - random.randint(0, 5), next(ids)) for _ in range(66)]
            newest = [max((a.row.at for a in side), default=-inf) for side in arrivals.values()]
            arrivals[source] += [Arrival(row, min(newest) - MAX_DELAY) for row in rows]
            h.send(source, rows)
            if turn in restarts:
                h.restart(parallelism=random.randint(1, 3))
        h.advance(END)
        outputs = Counter((pair, round(time, 6)) for pair, time in h.take("pairs"))
        return arrivals[sources[0]], arrivals[sources[-1]], outputs, Counter(h.take("late"))


class Interval:
    def __init__(self, least, most):
        self.least, self.most, self.options = least, most, {"within": (least, most)}

    def matches(self, left, right):
        return self.least <= right - left <= self.most

    def is_late(self, at, watermark):
        return at < watermark

    def ruled_out_at(self, side, at):
        return max(at, at + self.most if side == "left" else at - self.least)


class Windows:
    def __init__(self, window, size, every, offset=0):
        self.options = {"window": window}
        self.all = [range(start, start + size) for start in range(offset, 200, every)]

    def ends(self, *times):
        return [w.stop for w in self.all if all(time in w for time in times)]

    def matches(self, left, right):
        return bool(self.ends(left, right))

    def is_late(self, at, watermark):
        return min(self.ends(at)) <= watermark

    def ruled_out_at(self, side, at):
        return round(max(self.ends(at)) - MICROSECOND, 6)


BOUNDS = {
    "after": Interval(0, 6),
    "around": Interval(-3, 2),
    "before": Interval(-8, -2),
    "tumbling": Windows(Tumbling(7, offset=2), 7, 7, 2),
    "sliding": Windows(Sliding(8, every=3), 8, 3),
}


def check_bounded(seed, bound, how, **playing):
    def join(left, right, **options):
        return left.join(right, how=how, **bound.options, **options)

    *sides, outputs, late = play(seed, join, **playing)
    lefts, rights = (
        [a.row for a in side if not bound.is_late(a.row.at, a.watermark)] for side in sides
    )
    pairs = [(a, b) for a in lefts for b in rights if a.key == b.key and bound.matches(a.at, b.at)]
    expected = Counter((pair, max(pair[0].at, pair[1].at)) for pair in pairs)
    if how in ("left", "outer"):
        alone = set(lefts) - {left for left, _ in pairs}
        expected.update(((row, None), bound.ruled_out_at("left", row.at)) for row in alone)
    if how in ("right", "outer"):
        alone = set(rights) - {right for _, right in pairs}
        expected.update(((None, row), bound.ruled_out_at("right", row.at)) for row in alone)
    assert pairs and outputs == expected
    assert late == Counter(a.row for side in sides for a in side) - Counter(lefts + rights)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("bound", BOUNDS)
def test_a_bounded_join(bound, how, seed):
    check_bounded(f"{bound} {how} {seed}", BOUNDS[bound], how)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_joined_with_itself(seed):
    check_bounded(seed, Interval(1, 5), "outer", with_itself=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ttl", [None, 5])
def test_an_unbounded_join(ttl, seed):
    def time_of(arrival):
        return max(arrival.row.at, arrival.watermark) if ttl else arrival.row.at

    lefts, rights, outputs, late = play(
        f"{ttl} {seed}", lambda a, b, **more: a.join(b, ttl=ttl, **more)
    )
    assert not late
    assert outputs == Counter(
        ((a.row, b.row), max(time_of(a), time_of(b)))
        for a in lefts
        for b in rights
        if a.row.key == b.row.key and abs(time_of(a) - time_of(b)) <= (ttl or inf)
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ttl", [None, 3])
def test_join_latest(ttl, seed):
    def latest_for(left):
        """Of those that came before the watermark passed it. Of equals, the last to come."""
        candidates = [
            right.row
            for right in rights
            if right.row.key == left.key
            and 0 <= left.at - right.row.at <= (ttl or inf)
            and right.watermark <= left.at
        ]
        return max(reversed(candidates), key=lambda row: row.at, default=None)

    lefts, rights, outputs, late = play(
        f"{ttl} {seed}", lambda a, b, **more: a.join_latest(b, ttl=ttl, **more)
    )
    on_time = [left.row for left in lefts if left.row.at >= left.watermark]
    assert outputs == Counter(((row, latest_for(row)), row.at) for row in on_time)
    assert late == Counter(left.row for left in lefts) - Counter(on_time)
