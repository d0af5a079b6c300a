"""The real runtime on one thread and a virtual clock, so that every run is the same.

clock, store = Clock(), MemoryStore()
host = VirtualHost(clock)
cluster = VirtualCluster(plan, store, host)
host.run(Supervisor(plan, options, host, store, cluster).run())
"""

import heapq
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count
from random import Random
from typing import Literal, Self, TypeVar

from streamlet._api.stores import Store
from streamlet._operators.tasks import WHEN_WOKEN, Task, sleep
from streamlet._plan.plan import Plan
from streamlet._runtime.coordinator import SILENCE_S
from streamlet._runtime.messages import COORDINATOR, Assignment, Envelope
from streamlet._runtime.worker import CLOSE_TIMEOUT_S, Worker

R = TypeVar("R")
Action = Callable[[], object]
Wait = Literal["turn", "call", "return", "message"]
"""Until woken tasks resume, a thread's call runs, its result is seen, or a message arrives."""
Delays = Callable[[Wait], float]


def no_delay(wait: Wait) -> float:
    return 0.0


class Clock:
    """Time jumps from one action to the next. Those due together run in the order given."""

    def __init__(self, wall_at_start: float = 0.0) -> None:
        self.now = 0.0
        self.wall_at_start = wall_at_start
        self._due: list[tuple[float, int, Action]] = []
        self._order = count()

    def at(self, time: float, action: Action) -> None:
        heapq.heappush(self._due, (max(time, self.now), next(self._order), action))

    def run(self, until: Callable[[], object] = bool, deadline: float = math.inf) -> None:
        """Also stops when nothing is left to do. An action may call it, and so block."""
        due = self._due
        while not until():
            if not due or due[0][0] > deadline:
                if deadline < math.inf:
                    self.now = max(self.now, deadline)
                return
            self.now, _, action = heapq.heappop(due)
            action()


class _Call(Future[R]):
    """Waiting for one takes virtual time. A real wait would keep the call from ever running."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock

    def result(self, timeout: float | None = None) -> R:
        self._wait(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout_s: float | None) -> None:
        self._clock.run(self.done, math.inf if timeout_s is None else self._clock.now + timeout_s)


class VirtualHost:
    """A `Host`, and its own `Threads`: a call is one more action on the clock."""

    def __init__(self, clock: Clock, seed: int = 0, delays: Delays = no_delay) -> None:
        self.clock = clock
        self.random = Random(seed)
        self.delays = delays
        self.halted = False
        self._turn: Action = bool
        self._turn_at = WHEN_WOKEN
        self._turns = 0

    def now(self) -> float:
        return self.clock.now

    def wall(self) -> float:
        return self.clock.wall_at_start + self.clock.now

    def wake(self) -> None:
        self._resume_at(self.clock.now)

    def threads(self) -> Self:
        return self

    def call(self, function: Callable[[], R], /) -> Future[R]:
        future: Future[R] = _Call(self.clock)
        future.add_done_callback(lambda _: self.wake())

        def call() -> None:
            try:
                answer = partial(future.set_result, function())
            except Exception as error:
                answer = partial(future.set_exception, error)
            self.after(self.delays("return"), answer)

        self.after(self.delays("call"), call)
        return future

    def after(self, delay_s: float, action: Action) -> None:
        self.clock.at(self.clock.now + delay_s, partial(self.perform, action))

    def perform(self, action: Action) -> None:
        """Everything that the host does passes here."""
        if not self.halted:
            action()

    def halt(self) -> None:
        """End at once, as a killed process does: no task or call goes on."""
        self.halted = True

    def start(self, task: Task[R]) -> Future[R]:
        """Make `task` the host's one task. It moves while the clock runs."""
        outcome: Future[R] = Future()

        def turn() -> None:
            try:
                self._resume_at(next(task))
            except StopIteration as finished:
                self._turn = bool
                outcome.set_result(finished.value)
            except Exception as error:
                self._turn = bool
                outcome.set_exception(error)

        self._turn = turn
        self.wake()
        return outcome

    def run(self, task: Task[R]) -> R:
        outcome = self.start(task)
        self.clock.run(until=outcome.done)
        if not outcome.done():
            raise RuntimeError("every task waits to be woken, and nothing is left to wake one")
        return outcome.result()

    def _resume_at(self, time: float) -> None:
        time = max(time, self.clock.now)
        if time < self._turn_at:
            self._turn_at = time
            self._turns += 1
            resume = partial(self.perform, partial(self._resume, self._turns))
            self.clock.at(time + self.delays("turn"), resume)

    def _resume(self, turn: int) -> None:
        if turn == self._turns:  # Or else an earlier turn took its place.
            self._turn_at = WHEN_WOKEN
            self._turn()


class VirtualCluster:
    """Real workers, each on a host of its own, over links that keep order."""

    silence_s = SILENCE_S

    def __init__(self, plan: Plan, store: Store, host: VirtualHost) -> None:
        self.hosts: list[VirtualHost] = []
        self._plan = plan
        self._store = store
        self._host = host
        self._receivers: dict[int, Callable[[Envelope], None]] = {}
        self._busy_until: dict[tuple[str, int, int], float] = {}
        self._running: list[Future[None]] = []

    def new_host(self, assignment: Assignment) -> VirtualHost:
        return VirtualHost(self._host.clock, self._host.random.getrandbits(32), self._host.delays)

    def start(
        self, assignments: Sequence[Assignment], deliver: Callable[[Envelope], None]
    ) -> Task[None]:
        self._receivers = {COORDINATOR: deliver}
        self.hosts = [self.new_host(assignment) for assignment in assignments]
        for assignment, host in zip(assignments, self.hosts, strict=True):
            worker = Worker(self._plan, assignment, host, self._store, self.send)
            self._receivers[assignment.worker] = worker.mailbox.deliver
            self._running.append(host.start(worker.run()))
            self._running[-1].add_done_callback(lambda _: self._host.wake())
        yield from ()

    def send(self, receiver: int, envelope: Envelope, /) -> None:
        """Whoever has the address when the message arrives gets it, even after a restart."""
        clock, link = self._host.clock, (envelope.owner, envelope.sender, receiver)
        arrival = max(clock.now + self._host.delays("message"), self._busy_until.get(link, 0.0))
        self._busy_until[link] = arrival
        clock.at(arrival, lambda: self._receivers[receiver](envelope))

    def stop(self) -> Task[None]:
        yield from sleep(self._host, CLOSE_TIMEOUT_S + 0.5, unless=self._all_ended)
        for host in self.hosts:
            host.halt()
        running, self.hosts, self._running = self._running, [], []
        for outcome in filter(Future.done, running):
            outcome.result()  # A worker reports its failures, so one that it raises is our bug.

    def _all_ended(self) -> bool:
        workers = zip(self.hosts, self._running, strict=True)
        return all(host.halted or running.done() for host, running in workers)
