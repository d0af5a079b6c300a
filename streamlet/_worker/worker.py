"""A worker: every step of the job, over its share of the splits and of the key groups."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from streamlet._api.errors import JobFailed, as_job_failure
from streamlet._api.failures import FailurePolicy
from streamlet._api.handles import Scope, in_scope, running_step
from streamlet._api.options import BAD_RECORD_DECISIONS
from streamlet._api.stores import Store
from streamlet._dataflow import messages
from streamlet._dataflow.elements import Barrier
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import (
    COORDINATOR,
    Assignment,
    Message,
    Send,
    time_step_s,
)
from streamlet._operators.operator import Environment, Operator
from streamlet._operators.sink import SinkOperator, sink_context
from streamlet._operators.table import TableCopy
from streamlet._plan.plan import Plan
from streamlet._plan.tables import scopes_of
from streamlet._scheduler.tasks import WHEN_WOKEN, Abandoned, Host, Task, gather, race, sleep, until
from streamlet._state.memory import StateMemory
from streamlet._store.retrying import StoreCalls
from streamlet._worker.checkpoint import Phase, WorkerCheckpoint
from streamlet._worker.job_metrics import MetricsReporter
from streamlet._worker.reports import moves_of, report_of
from streamlet._worker.wiring import Wiring

REPORT_EVERY_S = 0.5
MANY_SPLITS = 2000
CLOSE_TIMEOUT_S = 3.0


class Worker:
    """Made for each start. A host drives `run`, and a transport delivers to `mailbox`.

    It obeys the coordinator's messages, runs every operator's tasks on one thread, and reports.
    """

    def __init__(
        self, plan: Plan, assignment: Assignment, host: Host, store: Store, send: Send
    ) -> None:
        options = assignment.options
        self.mailbox = Mailbox(host, assignment.owner, assignment.worker, send)
        self.running: tuple[Operator, float] | None = None
        """The operator that has the thread, and since when."""
        self._plan = plan
        self._assignment = assignment
        self._host = host
        self._store = StoreCalls(host, store, options.checkpoint_timeout_s)
        handler = plan.on_failure or FailurePolicy(BAD_RECORD_DECISIONS[options.on_bad_record])
        identity = (plan.name, assignment.job_id, assignment.owner, assignment.worker)
        context = partial(sink_context, identity, options, host)
        memory = StateMemory(options.state_memory_bytes, options.state_dir, len(assignment.keyed))
        env = Environment(plan, host, options, assignment, handler, self._store, memory, context)
        self._wiring = Wiring(plan, env, self.mailbox)
        self._scopes = scopes_of(plan, env.shared)
        self._metrics = MetricsReporter(host, Scope(env.shared, frozenset()), self._tell)
        self.operators = self._wiring.operators
        self._operators = list(self._wiring.operators.values())
        self._checkpoint = self._new_checkpoint(assignment.checkpoint)
        self._checkpoint.close()
        self._may_start = False

    def run(self) -> Task[None]:
        """Ends at `Shutdown` or at the first failure, after which nothing is acknowledged."""
        release: Callable[[], None] = self._release_resources
        try:
            yield from self._run_steps()
        except GeneratorExit:
            # The collector closes a dropped worker at any moment. Python 3.11 crashes if that
            # changes a context in which a variable is just being set.
            release = partial(copy_context().run, release)
            raise
        finally:  # Also when a function that hangs is abandoned.
            release()

    def _release_resources(self) -> None:
        for resource in reversed(self._wiring.resources):
            with in_scope(self._scopes[resource.name]):
                resource.release()

    def _run_steps(self) -> Task[None]:
        try:
            yield from race(self._receive(), self._work(), self._report())
        except Exception as error:
            failure = as_job_failure(error, f"worker {self._assignment.worker} failed")
            with suppress(Exception):
                self._send_report()
            self._tell(messages.Failed(str(failure), type(failure), getattr(failure, "step", "")))
        closes = (_quietly(self._as_step(op, op.close())) for op in self._operators)
        closing = gather(self._metrics.report_last(), *closes)
        yield from race(closing, sleep(self._host, CLOSE_TIMEOUT_S))

    def _new_checkpoint(self, number: int) -> WorkerCheckpoint:
        return WorkerCheckpoint(number, self._operators, self._store, self.mailbox)

    def _tell(self, message: Message) -> None:
        self.mailbox.send(COORDINATOR, message)

    def _receive(self) -> Task[None]:
        wiring = self._wiring
        while True:
            for _, sender, message in self.mailbox.take():
                match message:
                    case messages.Exchanged() | messages.Credit():
                        wiring.exchanges[message.edge].receive(sender, message)
                    case messages.Start():
                        self._may_start = True
                    case messages.ReadSplit(source, split, state, stop):
                        wiring.sources[source].assign(split, state, stop)
                    case messages.AdvanceTime(source, watermark):
                        wiring.controls[source].send(watermark)
                    case messages.AlignSplits(source, slowest):
                        wiring.sources[source].align(slowest)
                    case Barrier(number):
                        self._checkpoint = self._new_checkpoint(number)
                        for control in wiring.controls.values():
                            control.send(message)
                    case messages.Completed():
                        self._checkpoint.complete()
                    case messages.Closed():
                        self._checkpoint.close()
                    case messages.Shutdown():
                        self._send_report()
                        return
            yield WHEN_WOKEN

    def _work(self) -> Task[None]:
        if self._plan.outline() != self._assignment.outline:
            raise JobFailed(
                "a worker built different steps from the job file than the coordinator did: "
                "build the same job at every import, and submit it again after an edit"
            )
        yield from self._open()
        self._tell(messages.Ready())
        yield from until(lambda: self._may_start)  # Timers on the clock need no record to fire.
        # In the plan's order, so that one turn takes a batch from its source to its sinks.
        steps = [self._as_step(op, task) for op in self._operators for task in op.tasks()]
        own = (self._tell_moves(), self._ask_for_checkpoints(), self._run_checkpoints())
        metrics = [self._metrics.keep_reporting()] if self._assignment.reports_metrics else []
        yield from gather(*steps, *own, *metrics)

    def _open(self) -> Task[None]:
        """Resources come first and tables next, since any other step may read them as it opens."""
        resources = self._wiring.resources
        tables = [op for op in self._operators if isinstance(op, TableCopy)]
        others = [op for op in self._operators if op not in (*resources, *tables)]
        for operators in (resources, tables, others):
            yield from gather(*(self._as_step(op, op.open()) for op in operators))

    def _as_step(self, operator: Operator, task: Task[None]) -> Task[None]:
        """Run a task in its step's scope, and charge its time and its errors to that step."""
        now, scope = self._host.now, self._scopes[operator.name]
        while True:
            began_at = now()
            self.running = (operator, began_at)
            token = running_step.set(scope)
            try:
                wake_at = next(task, None)
            except Abandoned:
                raise
            except BaseException as error:
                kind = "sink" if isinstance(operator, SinkOperator) else "step"
                raise as_job_failure(error, f'{kind} "{operator.running_step()}" failed') from error
            finally:
                self.running = None
                running_step.reset(token)
            operator.charge(now() - began_at)
            if wake_at is None:
                return
            yield wake_at

    def _run_checkpoints(self) -> Task[None]:
        while True:
            yield from until(lambda: self._checkpoint.phase is Phase.SNAPSHOTTING)
            yield from self._checkpoint.run(self._as_step)

    def _ask_for_checkpoints(self) -> Task[None]:
        asked_after = -1
        while True:
            for operator in self._operators:
                if operator.last_barrier > asked_after and operator.wants_checkpoint():
                    asked_after = operator.last_barrier
                    self._tell(messages.CheckpointRequest(asked_after))
            yield WHEN_WOKEN

    def _tell_moves(self) -> Task[None]:
        sources = self._wiring.sources.values()
        pause_s = time_step_s(self._assignment.options.parallelism)
        while True:
            yield from until(lambda: any(source.moved for source in sources))
            for source in sources:
                if source.moved:
                    self._tell(moves_of(source))
            yield from sleep(
                self._host, pause_s, lambda: any(s.has_finished_split for s in sources)
            )

    def _report(self) -> Task[None]:
        options = self._assignment.options
        while True:
            # The coordinator reads a line for every split, so with many we report less often.
            splits = sum(len(source.splits) for source in self._wiring.sources.values())
            every_s = REPORT_EVERY_S * (1 if splits * options.parallelism < MANY_SPLITS else 3)
            yield from sleep(self._host, min(every_s, options.checkpoint_timeout_s / 8))
            self._send_report()

    def _send_report(self) -> None:
        worker, now = self._assignment.worker, self._host.now()
        self._tell(report_of(self._wiring, worker, now, self._store.holdup))


def _quietly(task: Task[None]) -> Task[None]:
    with suppress(Exception):
        yield from task
