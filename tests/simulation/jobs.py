"""Builds a random job, and beside each step a plain function that says what it must emit."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from msgspec.structs import replace

from streamlet import Job, MapState, Session, Sliding, Tumbling
from streamlet._api.times import to_micros
from tests.simulation.failures import Failures, dice
from tests.simulation.joins import AnyTime, Join, JoinLatest, random_bound, random_timed_join
from tests.simulation.sinks import CallbackSink, DatabaseSink, SlowSink
from tests.simulation.streams import MAX_DELAY_S, SECOND, Event, History, ShardedSource, decode
from tests.simulation.tables import CHANGES, TABLE, TableModel, is_deletion
from tests.simulation.transactions import TransactionalSink
from tests.simulation.world import Violation

WINDOW = 20 * SECOND
SINKS = [DatabaseSink, *[CallbackSink] * 2, *[TransactionalSink] * 3]


@dataclass(eq=False)
class Node:
    """A step of the reference: `model` maps all of its good input to all of its output."""

    name: str
    inputs: tuple
    stream: object = None
    model: Callable = list
    guarded: bool = True
    has_sides: bool = False
    """Its `model` takes each input apart."""


class RandomJob:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self.failures = Failures(world)
        self.job = Job("simulated", on_failure=self.failures.handler)
        self.nodes, self.histories, self.sinks, self.tallies = [], {}, {}, []
        self.live = random.random() < 0.35
        # Pairs multiply, so a job has one join at most, and only a small input.
        joins = world.size == 1 and random.random() < 0.3
        # A window may put any number of records ahead of a barrier, which no limit can help.
        self.timed = random.random() < (0.9 if joins else 0.55) and not world.has_slow_sink
        self.idles = self.timed and self.live and random.random() < 0.5
        names = "ab" if random.random() < 0.25 else "a"
        one_shard = random.random() < (0.5 if self.idles else 0.1)
        stragglers = self.timed and random.random() < 0.2
        # A shard that falls idle may find that the others have moved time on.
        self.punctual = not stragglers and (not self.idles or (one_shard and names == "a"))

        sources = []
        for name in names:
            self.histories[name] = History(
                world,
                name,
                live=self.live,
                one_shard=one_shard,
                stragglers=stragglers,
                lulls=self.idles or (self.timed and name == "b"),
            )
            sources.append(self._source(name, timed=self.timed))
        node = sources[0]
        if sources[1:]:
            node = (self._join if joins else self._union)(*sources)
        stages = [self._branches if random.random() < 0.25 else self._stage]
        stages += [self._stage] * random.choice([0, 0, 1, 1, 2])
        stages += [self._self_join] * (joins and not sources[1:])
        self.table = None
        if random.random() < 0.2:
            stages.append(partial(self._look_up, self._table()))
        random.shuffle(stages)
        if self.idles and self.punctual:  # Where a branch that is slow to wake would show.
            meet = self._join if joins else self._union
            stages = [lambda node: meet(self._timers(node), node), self._tally]
        for stage in stages:
            if random.random() < 0.1:
                self._sink(node)
            node = stage(node)
        self._sink(node)

    def _add(self, name, inputs, stream=None, model=list, **options):
        self.nodes.append(Node(name, inputs, stream, model, **options))
        return self.nodes[-1]

    def _name(self, kind):
        return f"{kind}{len(self.nodes)}"

    def _has_option(self, name, option):
        """It draws nothing, so that a new option leaves the other seeds' stories as they were."""
        return dice(option, name, str(self._world.seed)) < 20

    def _guarded(self, name, function):
        def guarded(event):
            return function(self.failures.guard(name, event))

        guarded.__name__ = name
        return guarded

    def _source(self, name, *, timed):
        parse = SimpleNamespace(
            decode=lambda payload: self.failures.guard(name, decode(payload)), encode=bytes
        )
        stream = self.job.source(
            ShardedSource(self._world, self.histories[name], parse),
            id=name,
            event_time=(lambda event: event.at / SECOND) if timed else None,
            max_delay=MAX_DELAY_S if timed else 0,
            idle_after=0.1 if self.idles else 1e6,
        )
        return self._add(name, (), stream)

    def _sink(self, node):
        name, kind = self._name("sink"), self._random.choice(SINKS)
        kind = SlowSink if self._world.has_slow_sink else kind
        self.sinks[name] = kind(self._world, partial(self.failures.is_bad, name))
        node.stream.sink(self.sinks[name], id=name)
        self._add(name, (node,))

    def _union(self, left, right):
        stream = left.stream.union(right.stream)
        return self._add(self._name("union"), (left, right), stream, guarded=False)

    def _stage(self, node):
        stages = [self._map, self._filter, self._flat_map, self._map_batch, *[self._tally] * 3]
        stages += [self._timers, self._window, self._window, self._window] if self.timed else []
        return self._random.choice(stages)(node)

    def _branches(self, node):
        """Two paths that meet again. Often only one crosses an exchange."""
        return self._union(self._stage(node), self._map(node))

    def _self_join(self, node):
        """Of one stream with itself, or of two paths, one of which may cross an exchange."""
        left, right = self._random.choices([lambda node: node, self._filter, self._stage], k=2)
        return self._join(left(node), right(node))

    def _join(self, left, right):
        name, random = self._name("join"), self._random
        sides = [node.stream.key_by(lambda event: event.key) for node in (left, right)]
        add = partial(self._add, name, (left, right), guarded=False, has_sides=True)
        if not self.timed or self.punctual or random.random() < 0.3:
            is_exact = self.timed and self.punctual
            join = random_timed_join(name, random) if is_exact else Join(name, AnyTime())
            return add(join.step(*sides).map(join.result), join.model)

        # Which records are late depends on timing, but none may vanish.
        if random.random() < 0.3:
            pairs = JoinLatest(name, None).step(*sides)
            lefts = pairs.map(lambda pair: pair[0]).union(pairs.late)
            return add(lefts.map(_waited), lambda lefts, _: list(map(_waited, lefts)))
        pairs = Join(name, random_bound(random), "outer").step(*sides)
        members = pairs.flat_map(lambda pair: filter(None, pair)).union(pairs.late).map(_waited)
        once = members.key_by(lambda event: event.name).distinct(id=f"{name}-once")
        return add(once, lambda lefts, rights: list(dict.fromkeys(map(_waited, lefts + rights))))

    def _table(self):
        plain = dict.fromkeys(("one_shard", "stragglers", "lulls", "may_skip"), False)
        history = self.histories[CHANGES] = History(self._world, CHANGES, live=self.live, **plain)
        self.table = TableModel(self._world, history, self.failures)
        changes = self._source(CHANGES, timed=False)
        self._add(TABLE, (changes,))
        delete = self._guarded(TABLE, is_deletion)
        return changes.stream.table(key=lambda e: e.key, type=Event, id=TABLE, delete=delete)

    def _look_up(self, table, node):
        """What a record finds in a live table depends on timing, so only a finite one shows."""
        name = self._name("lookup")

        def marked(event, found):
            return replace(event, path=f"{event.path}/{name}={'' if self.live else found}")

        def look_up(event):
            self.table.check_copy(table)
            return marked(event, table[event.key].name if event.key in table else "")

        def model(events):
            return [marked(event, self.table.last_name(event.key)) for event in events]

        return self._add(name, (node,), node.stream.map(self._guarded(name, look_up)), model)

    def _map(self, node):
        name = self._name("map")

        def mark(event):
            return replace(event, path=f"{event.path}/{name}")

        stream = node.stream.map(self._guarded(name, mark))
        return self._add(name, (node,), stream, lambda events: list(map(mark, events)))

    def _filter(self, node):
        name = self._name("filter")

        def keep(event):
            return dice(event.name, name) < 70

        stream = node.stream.filter(self._guarded(name, keep))
        return self._add(name, (node,), stream, lambda events: list(filter(keep, events)))

    def _flat_map(self, node):
        name = self._name("flat")

        def copies(event):
            count = dice(event.name, name) % 3
            return [replace(event, path=f"{event.path}/{copy}") for copy in range(count)]

        stream = node.stream.flat_map(self._guarded(name, copies))
        return self._add(name, (node,), stream, lambda es: [c for e in es for c in copies(e)])

    def _map_batch(self, node):
        name, choice = self._name("batch"), self._random.choice

        def call(events):
            self._world.inside_call()
            return [self.failures.guard(name, event) for event in events]

        call.__name__ = name
        stream = node.stream.map_batch(
            call, max_size=choice([3, 10]), max_wait=choice([0, 0.2]), concurrency=choice([1, 3])
        )
        return self._add(name, (node,), stream)

    def _check_time(self, event, ctx):
        if self.timed and self.punctual:
            if to_micros(ctx.timestamp) != event.at:
                raise Violation(f"{event} has the timestamp {ctx.timestamp}")
            if ctx.timestamp < ctx.watermark:
                raise Violation(f"the watermark overtook {event.name}, which was on time")

    def _tally(self, node):
        """Keeps every record in its key's state, where the audit reads them."""
        name, keys = self._name("tally"), self._random.choice([2, 100])

        state = self._random.choice([list_of_events := list[Event], MapState[int, Event]])

        def keep(event, ctx):
            self._check_time(self.failures.guard(name, event), ctx)
            if state is list_of_events:
                ctx.state.append(event)
            else:
                ctx.state[len(ctx.state)] = event
            return [event]

        self.tallies.append(name)
        keyed = node.stream.key_by(lambda event: event.key % keys)
        return self._add(name, (node,), keyed.process(keep, state=state, id=name))

    def _timers(self, node):
        """Holds each record until a timer fires."""
        name = self._name("timers")
        in_order = Event if self.punctual and self._has_option(name, "in_order") else None

        def due(event):
            return event.at - event.at % WINDOW + WINDOW

        def hold(event, ctx):
            # The audit wants a bad record's letter at the next checkpoint, when it may still wait.
            self.failures.guard(name, None if in_order else event)
            if not in_order:
                self._check_time(event, ctx)
            elif any(held.at not in (event.at, due(event)) for held in ctx.state):
                raise Violation(f"{event.name} came out of order: its key holds {ctx.state}")
            ctx.state.append(_held(event, due(event)))
            ctx.timer(due(event) / SECOND)

        def release(ctx):
            self.failures.guard(name)
            now, events = to_micros(ctx.timestamp), ctx.state
            ctx.state = [event for event in events if event.at != now]
            if not ctx.state:
                ctx.clear()
            return [event for event in events if event.at == now]

        keyed = node.stream.key_by(lambda event: event.key)
        stream = keyed.process(
            hold, state=list[Event], id=name, on_timer=release, in_order=in_order
        )
        return self._add(
            name, (node,), stream, lambda es: [_held(e, due(e)) for e in es], guarded=not in_order
        )

    def _window(self, node):
        name, size_s = self._name("window"), WINDOW / SECOND
        kinds = [(Tumbling(size_s), partial(_fixed, WINDOW)), (Session(size_s), _sessions)]
        kinds += [(Sliding(size_s, every=size_s / 2), partial(_fixed, WINDOW // 2))] * self.punctual
        window, spans = self._random.choice(kinds)
        windowed = node.stream.key_by(lambda event: event.key).window(window)
        folded = windowed.fold(
            lambda events, event: [*events, self.failures.guard(name, event)],
            state=list[Event],
            id=name,
            merge=list.__add__,
            emit_every=0.2 if (is_early := self._has_option(name, "emit_every")) else None,
            allowed_lateness=size_s * (self.punctual and self._has_option(name, "lateness")),
        )
        finals = folded.filter(lambda result: not result.early) if is_early else folded
        if self.punctual:
            stream = finals.map(lambda r: _result(name, r.key, to_micros(r.end), r.value))
            return self._add(name, (node,), stream, partial(_results, name, spans))

        # Which records are late depends on timing, but each is either that or in one window.
        def late(event):
            return _waited(self.failures.guard(name, event))

        late.__name__ = name
        members = finals.flat_map(lambda result: map(_waited, result.value))
        stream = members.union(folded.late.map(late))
        return self._add(name, (node,), stream, lambda events: list(map(_waited, events)))


def _held(event, at):
    return Event("", 0, event.key, at, f"({event.name})")


def _waited(event):
    return _held(event, event.at)


def _result(step, key, end, events):
    names = ",".join(sorted(event.name for event in events))
    return Event("", 0, key, end - 1, f"{step}@{end / SECOND:.0f}[{names}]")


def _results(step, spans, events):
    windows = defaultdict(list)
    for key in {event.key for event in events}:
        for end, event in spans([event for event in events if event.key == key]):
            windows[key, end].append(event)
    return [_result(step, key, end, members) for (key, end), members in windows.items()]


def _fixed(every, events):
    for event in events:
        for end in range(event.at // every * every + every, event.at + WINDOW + 1, every):
            yield end, event


def _sessions(events):
    end = earliest = None
    for event in sorted(events, key=lambda event: -event.at):
        if end is None or event.at + WINDOW <= earliest:
            end = event.at + WINDOW
        earliest = event.at
        yield end, event
