"""Every kind of window, and `in_order`, against a batch calculation over all the input so far.

Two sources bring records out of order, some of them late. In between the clock moves, and the job
restarts at another parallelism. Every other case has no memory for its state.
"""

from collections import defaultdict
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from streamlet import Session, Sliding, Tumbling
from tests.support.scale import scaled
from tests.windows.support import harness, job_of

TICK = 1800
"""Every time and duration is a whole number of these seconds, so that bounds are often hit."""
DAY, SPAN = 48 * TICK, 150 * TICK
EMIT_EVERY = 60
SOURCES = "a", "b"
CHANGES_OF_CLOCK = [
    ("America/New_York", "2024-03-10"),
    ("America/New_York", "2024-11-03"),
    ("Asia/Kolkata", "2024-01-01"),
    ("Australia/Lord_Howe", "2024-04-07"),
    ("America/Santiago", "2024-09-08"),
    ("America/Havana", "2024-11-03"),
]
SEEDS = range(scaled(8, soak=200))


class Event(NamedTuple):
    key: str
    at: int
    rank: int
    """No two have the same."""


def play(random, job, max_delay, *, spilling, origin=0):
    """Yield `(event or None, watermark)` for each move of time, and the harness after each action.

    With neither an event nor a new watermark, it is the clock that has moved.
    """
    ranks = random.sample(range(40), 40)
    newest, watermark, now = dict.fromkeys(SOURCES, -10 * SPAN), -10 * SPAN, origin
    with harness(job, parallelism=random.randint(1, 4), spilling=spilling) as h:
        while ranks:
            source, events, moves = random.choice(SOURCES), [], []
            for _ in range(min(len(ranks), random.randint(1, 7))):
                now += random.randint(0, 7) * TICK
                behind = random.choice([0, 4, 12, 60]) * TICK
                at = now - random.randrange(0, behind + 1, TICK)
                events.append(Event(random.choice("xyz"), at, ranks.pop()))
                newest[source] = max(newest[source], at)
                watermark = min(newest.values()) - max_delay
                moves.append((events[-1], watermark))
            h.send(source, *events)
            if random.random() < 0.25:
                h.restart(parallelism=random.randint(1, 4))
            if random.random() < 0.4:
                h.wait(EMIT_EVERY)
                moves.append((None, watermark))
            yield moves, h
        h.advance(origin + 10 * SPAN)
        yield [(None, origin + 10 * SPAN)], h
        h.wait(EMIT_EVERY)
        assert [(h.state("step", key), h.timers("step", key)) for key in "xyz"] == [(None, [])] * 3


class Fixed:
    """`bounds_of` lists the windows that hold a time."""

    def __init__(self, bounds_of):
        self.bounds_of = bounds_of

    def windows(self, arrivals):
        found = defaultdict(list)
        for event, closed in arrivals:
            for start, end in self.bounds_of(event.at):
                if end > closed:
                    found[event.key, start, end].append(event)
        return found

    def is_late(self, arrivals):
        event, closed = arrivals[-1]
        return any(end <= closed for _, end in self.bounds_of(event.at))


class Sessions:
    def __init__(self, gap):
        self.gap, self.late = gap, set()

    def windows(self, arrivals):
        runs = []
        for event in sorted({event for event, _ in arrivals} - self.late):
            if runs and runs[-1][-1].key == event.key and event.at < runs[-1][-1].at + self.gap:
                runs[-1].append(event)
            else:
                runs.append([event])
        return {(run[0].key, run[0].at, run[-1].at + self.gap): run for run in runs}

    def is_late(self, arrivals):
        event, closed = arrivals[-1]
        if event.at < closed and not any(
            key == event.key and start <= event.at and closed < end
            for key, start, end in self.windows(arrivals[:-1])
        ):
            self.late.add(event)
        return event in self.late


def tumbling(random):
    size, offset = random.randint(1, 30) * TICK, random.randint(-40, 40) * TICK
    return Tumbling(size, offset=offset), Fixed(every_window(size, size, offset)), 0


def sliding(random):
    every, offset = random.randint(1, 9) * TICK, random.randint(-9, 9) * TICK
    size = every + random.randint(0, 20) * TICK
    return Sliding(size, every=every, offset=offset), Fixed(every_window(size, every, offset)), 0


def every_window(size, every, offset):
    def bounds_of(at):
        starts = range(at, at - size, -TICK)
        return [(start, start + size) for start in starts if (start - offset) % every == 0]

    return bounds_of


def local_days(random):
    (name, date), days = random.choice(CHANGES_OF_CLOCK), random.randint(1, 2)
    offset = random.choice([0, 0, 12 * TICK, -6 * TICK])
    origin = int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()) - DAY

    def period_of(at):
        shown = datetime.fromtimestamp(at, ZoneInfo(name)).replace(tzinfo=UTC)
        return (shown.timestamp() - offset) // (days * DAY)

    ticks = defaultdict(list)
    for at in range(origin - 2 * SPAN, origin + 3 * SPAN, TICK):
        ticks[period_of(at)].append(at)
    model = Fixed(lambda at: [(ticks[period_of(at)][0], ticks[period_of(at)][-1] + TICK)])
    return Tumbling(days * DAY, offset=offset, zone=name), model, origin


def sessions(random):
    gap = random.randint(1, 14) * TICK
    return Session(gap), Sessions(gap), 0


def add_rank(ranks, event):
    ranks.append(event[2])
    return ranks


def by_window(results):
    """The results of one window keep their order."""
    return sorted(results, key=lambda result: result[0])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [tumbling, sliding, local_days, sessions])
def test_windows(kind, seed):
    random = Random(f"{kind.__name__} {seed}")
    window, model, origin = kind(random)
    max_delay, is_top = random.randint(0, 8) * TICK, seed % 8 >= 6
    lateness = 0 if is_top or seed % 8 < 2 else random.randint(1, 40) * TICK
    emit_every = EMIT_EVERY if seed % 8 in (1, 2, 3, 4) else None

    def step(keyed):
        if is_top:
            return keyed.window(window).top(2, by=lambda e: e[2], type=list[str | int], id="step")
        options = {"emit_every": emit_every, "allowed_lateness": lateness, "merge": list.__add__}
        return keyed.window(window).fold(add_rank, state=list[int], id="step", **options)

    def result(place, events, *, early=False):
        ranks = sorted(event.rank for event in events)
        return place, ranks[:-3:-1] if is_top else ranks, early

    job = job_of(step, sources=SOURCES, max_delay=max_delay, late=True)
    arrivals, unreported, watermark = [], set(), -20 * SPAN
    for moves, h in play(random, job, max_delay, spilling=seed % 2, origin=origin):
        expected, late = [], []
        for event, next_watermark in moves:
            if event:
                arrivals.append((event, watermark - lateness))
                late += [list(event)] * model.is_late(arrivals)
                unreported.add(event)
            is_tick = emit_every and not event and next_watermark == watermark
            for place, events in model.windows(arrivals).items():
                end = place[2]
                if watermark < end <= next_watermark or (end <= watermark and event in events):
                    expected.append(result(place, events))
                elif is_tick and end > watermark and unreported.intersection(events):
                    expected.append(result(place, events, early=True))
            unreported, watermark = set() if is_tick else unreported, next_watermark
        assert by_window(expected) == by_window(
            (
                (r.key, r.start.timestamp(), r.end.timestamp()),
                [event[2] for event in r.value] if is_top else sorted(r.value),
                r.early,
            )
            for r in h.take("out")
        )
        assert sorted(h.take("late")) == sorted(late)


@pytest.mark.parametrize("seed", SEEDS)
def test_records_in_order_with_timers_and_a_ttl(seed):
    random = Random(seed)
    max_delay, delay = random.randint(0, 30) * TICK, random.randint(0, 20) * TICK
    ttl = random.randint(1, 20) * TICK

    def count(event, ctx):
        ctx.state += 1
        ctx.timer(event.at + delay)
        yield ctx.key, event.at, event.rank, ctx.state

    def report(ctx):
        yield ctx.key, ctx.timestamp.timestamp(), "timer", ctx.state

    def step(keyed):
        options = {"in_order": tuple[str, int, int], "on_timer": report, "ttl": ttl}
        return keyed.process(lambda e, ctx: count(Event(*e), ctx), state=int, id="step", **options)

    def in_one_batch(events):
        timers = {Event(event.key, event.at + delay, "timer") for event in events}
        counts = defaultdict(lambda: (0, 0))
        for event in sorted([*events, *timers], key=lambda event: event[:2]):
            n, seen_at = counts[event.key]
            n = 0 if event.at > seen_at + ttl else n
            if event not in timers:
                counts[event.key] = (n := n + 1), event.at
            yield *event, n

    job = job_of(step, sources=SOURCES, max_delay=max_delay, late=True)
    on_time, outputs, watermark = [], [], -20 * SPAN
    for moves, h in play(random, job, max_delay, spilling=seed % 2):
        late = []
        for event, next_watermark in moves:
            if event:
                (late if event.at < watermark else on_time).append(event)
            watermark = next_watermark
        outputs = sorted(outputs + h.take("out"), key=lambda output: output[0])
        assert outputs == [output for output in in_one_batch(on_time) if output[1] < watermark]
        assert sorted(h.take("late")) == sorted(map(list, late))
