"""Each kind of join, beside the nested loop that it must equal."""

from dataclasses import dataclass

from streamlet import Sliding, Tumbling
from tests.simulation.streams import SECOND, Event

WINDOW = 40 * SECOND
TYPES = Event, Event


class AnyTime:
    """A bound has the `options` that ask for it, and says whether two records match."""

    def __init__(self):
        self.options = {}

    def matches(self, left, right):
        return True


class Interval:
    def __init__(self, least_s, most_s, options=None):
        self.options = options or {"within": (least_s, most_s)}
        self._least, self._most = least_s * SECOND, most_s * SECOND

    def matches(self, left, right):
        return self._least <= right.at - left.at <= self._most

    def given_up_at(self, left, right):
        return left.at + max(0, self._most) if left else right.at + max(0, -self._least)


class SameWindow:
    def __init__(self, every):
        size_s = WINDOW / SECOND
        window = Tumbling(size_s) if every == WINDOW else Sliding(size_s, every=every / SECOND)
        self.options = {"window": window}
        self._every = every

    def matches(self, left, right):
        return bool(self._ends(left) & self._ends(right))

    def given_up_at(self, left, right):
        return max(self._ends(left or right)) - 1

    def _ends(self, event):
        first = event.at // self._every * self._every + self._every
        return set(range(first, event.at + WINDOW + 1, self._every))


@dataclass
class Join:
    name: str
    bound: object
    how: str = "inner"

    def step(self, lefts, rights):
        return lefts.join(rights, types=TYPES, id=self.name, how=self.how, **self.bound.options)

    def result(self, pair):
        left, right = pair
        at = max(left.at, right.at) if left and right else self.bound.given_up_at(left, right)
        names = "|".join(event.name if event else "" for event in pair)
        return Event("", 0, (left or right).key, at, f"{self.name}<{names}>")

    def model(self, lefts, rights):
        pairs = [(a, b) for a in lefts for b in rights if a.key == b.key]
        pairs = [pair for pair in pairs if self.bound.matches(*pair)]
        paired_lefts, paired_rights = {a for a, _ in pairs}, {b for _, b in pairs}
        if self.how in ("left", "outer"):
            pairs += [(left, None) for left in lefts if left not in paired_lefts]
        if self.how in ("right", "outer"):
            pairs += [(None, right) for right in rights if right not in paired_rights]
        return list(map(self.result, pairs))


@dataclass
class JoinLatest:
    name: str
    ttl_s: int | None

    def step(self, lefts, rights):
        return lefts.join_latest(rights, types=TYPES, id=self.name, ttl=self.ttl_s)

    def result(self, pair):
        """It names the right's time alone, since of two with one time either may be the newer."""
        left, right = pair
        found = f"k{right.key}@{right.at}" if right else ""
        return Event("", 0, left.key, left.at, f"{self.name}<{left.name}|{found}>")

    def model(self, lefts, rights):
        return [self.result((left, self._newest(left, rights))) for left in lefts]

    def _newest(self, left, rights):
        oldest = left.at - self.ttl_s * SECOND if self.ttl_s else 0
        earlier = [r for r in rights if r.key == left.key and oldest <= r.at <= left.at]
        return max(earlier, key=lambda right: right.at, default=None)


def random_bound(random):
    intervals = [Interval(*bounds) for bounds in [(0, 30), (-20, 20), (-60, -5), (10, 90)]]
    return random.choice([*intervals, SameWindow(WINDOW), SameWindow(WINDOW // 2)])


def random_timed_join(name, random):
    bounded = [Join(name, random_bound(random), how) for how in ("inner", "left", "right", "outer")]
    unbounded = Join(name, random.choice([AnyTime(), Interval(-25, 25, {"ttl": 25})]))
    return random.choice([*bounded, unbounded, JoinLatest(name, random.choice([None, 30]))])
