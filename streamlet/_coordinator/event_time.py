"""Tells the workers when a source's watermark moves, and how far behind its slowest split is."""

from collections.abc import Iterable

from streamlet._api.times import END_OF_TIME
from streamlet._coordinator.splits import Splits
from streamlet._dataflow.elements import Watermark
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import Advance, Pace
from streamlet._dataflow.watermarks import period_s, slowest_elsewhere
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import WHEN_WOKEN, Host, Task, sleep

CLOCK_TICK_S = 0.25


class Timekeeper:
    def __init__(
        self, plan: Plan, sources: Iterable[Splits], workers: range, mailbox: Mailbox, host: Host
    ) -> None:
        self.is_stale = True
        self._sources = {s.step.name: s for s in sources if s.step.event_time}
        self._peers = {
            name: sorted((plan.peers_of(source.step) | {name}) & self._sources.keys())
            for name, source in self._sources.items()
        }
        self._workers = workers
        self._mailbox = mailbox
        self._host = host
        self._sent: dict[str, Watermark] = {}
        self._paces: dict[tuple[str, int], int] = {}

    def run(self) -> Task[None]:
        follows_clock = any(source.step.follow_clock for source in self._sources.values())
        tick_s = CLOCK_TICK_S if follows_clock else WHEN_WOKEN
        while True:
            self.move()
            splits = sum(len(source.lineage.splits) for source in self._sources.values())
            yield from sleep(self._host, period_s(len(self._workers), splits))
            yield from sleep(self._host, tick_s, unless=lambda: self.is_stale)

    def move(self) -> None:
        self.is_stale = False
        slowest = {name: source.slowest_by_worker() for name, source in self._sources.items()}
        for name, source in self._sources.items():
            source.advance_time(self._host.wall())
            if self._sent.get(name) != source.time.watermark:
                self._sent[name] = source.time.watermark
                for worker in self._workers:
                    self._mailbox.send(worker, Advance(name, source.time.watermark))
            places = {at: time for peer in self._peers[name] for at, time in slowest[peer].items()}
            for worker, time in enumerate(slowest_elsewhere(places, name, len(self._workers))):
                if self._paces.get((name, worker), END_OF_TIME) != time:
                    self._paces[name, worker] = time
                    self._mailbox.send(worker, Pace(name, time))
