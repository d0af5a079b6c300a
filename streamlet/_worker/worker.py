"""A worker: every step of the job, over its share of the splits and of the key groups."""

from contextlib import suppress
from functools import partial

from streamlet._api.errors import JobFailed, Restartable, as_job_failure
from streamlet._api.failures import FailurePolicy
from streamlet._api.options import BAD_RECORD_DECISIONS
from streamlet._api.stores import Store
from streamlet._dataflow import messages
from streamlet._dataflow.elements import Barrier
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import COORDINATOR, Ack, Assignment, Message, Send, StepAck
from streamlet._dataflow.watermarks import period_s
from streamlet._operators.operator import Environment, Operator, Snapshot
from streamlet._operators.sink import SinkOperator
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import WHEN_WOKEN, Abandoned, Host, Task, gather, race, sleep, until
from streamlet._store.checkpoints import file_name, read_blobs, write_blobs
from streamlet._store.retrying import StoreCalls
from streamlet._worker.reports import moves_of, report_of
from streamlet._worker.wiring import Wiring, sink_context

REPORT_EVERY_S = 0.5
MANY_SPLITS = 2000
CLOSE_TIMEOUT_S = 3.0


class Worker:
    def __init__(
        self, plan: Plan, assignment: Assignment, host: Host, store: Store, send: Send
    ) -> None:
        options = assignment.options
        self.mailbox = Mailbox(host, assignment.owner, assignment.worker, send)
        self.running: tuple[str, float] | None = None
        """The step that has the thread, and since when."""
        self._plan = plan
        self._assignment = assignment
        self._host = host
        self._store = StoreCalls(host, store, options.checkpoint_timeout_s)
        self._snapshots: dict[str, Snapshot] = {}
        self._env = Environment(
            host=host,
            options=options,
            worker=assignment.worker,
            handler=plan.on_failure or FailurePolicy(BAD_RECORD_DECISIONS[options.on_bad_record]),
            on_snapshot=self._snapshots.__setitem__,
            completed=assignment.checkpoint,
            closed=assignment.checkpoint,
        )
        context = partial(
            sink_context,
            job=plan.name,
            job_id=assignment.job_id,
            owner=assignment.owner,
            worker=assignment.worker,
            options=options,
            host=host,
        )
        self._wiring = Wiring(plan, self._env, self.mailbox, context)
        self._operators = list(self._wiring.operators.values())

    def run(self) -> Task[None]:
        """Ends at `Shutdown` or at the first failure, after which nothing is acknowledged."""
        try:
            yield from race(self._receive(), self._work(), self._report())
        except Exception as error:
            failure = as_job_failure(error, f"worker {self._assignment.worker} failed")
            with suppress(Exception):
                self._send_report()
            self._tell(messages.Failed(str(failure), isinstance(failure, Restartable)))
        closing = gather(*(_quietly(operator.close()) for operator in self._operators))
        yield from race(closing, sleep(self._host, CLOSE_TIMEOUT_S))

    def _tell(self, message: Message) -> None:
        self.mailbox.send(COORDINATOR, message)

    def _receive(self) -> Task[None]:
        wiring = self._wiring
        while True:
            for _, sender, message in self.mailbox.take():
                match message:
                    case messages.Exchanged() | messages.Credit():
                        wiring.exchanges[message.step].receive(sender, message)
                    case messages.Read(source, split, state, stop):
                        wiring.sources[source].assign(split, state, stop)
                    case messages.Advance(source, watermark):
                        wiring.controls[source].send(watermark)
                    case messages.Pace(source, slowest):
                        wiring.sources[source].keep_pace(slowest)
                    case Barrier():
                        for control in wiring.controls.values():
                            control.send(message)
                    case messages.Completed(number):
                        self._env.completed = number
                    case messages.Closed(number):
                        self._env.closed = number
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
        yield from gather(*(self._as_step(op, self._start(op)) for op in self._operators))
        self._tell(messages.Ready())
        # In the plan's order, so that one turn takes a batch from its source to its sinks.
        steps = [self._as_step(op, task) for op in self._operators for task in op.tasks()]
        yield from gather(*steps, self._tell_moves(), self._ask_for_checkpoints(), self._save())

    def _start(self, operator: Operator) -> Task[None]:
        if state := self._assignment.keyed.get(operator.name):
            store = self._store.store
            parts = yield from self._store.call(lambda: list(read_blobs(store, state.groups)))
            operator.restore(state, parts)
        yield from operator.open()

    def _as_step(self, operator: Operator, task: Task[None]) -> Task[None]:
        """Charge a task's time, and its errors, to its step."""
        now = self._host.now
        while True:
            began_at = now()
            self.running = (operator.name, began_at)
            try:
                wake_at = next(task, None)
            except Abandoned:
                raise
            except BaseException as error:
                kind = "sink" if isinstance(operator, SinkOperator) else "step"
                raise as_job_failure(error, f'{kind} "{operator.name}" failed') from error
            finally:
                self.running = None
            operator.counts.busy_s += now() - began_at
            if wake_at is None:
                return
            yield wake_at

    def _save(self) -> Task[None]:
        """Acknowledge a checkpoint once its barrier has passed every step and its files are in."""
        sinks = [op for op in self._operators if isinstance(op, SinkOperator)]
        while True:
            yield from until(lambda: len(self._snapshots) == len(self._operators))
            number = self._operators[0].last_barrier
            write = partial(self._write, number, dict(self._snapshots))
            self._snapshots.clear()
            self._tell((yield from self._store.call(write)))
            del write
            yield from until(lambda: all(sink.committed >= number for sink in sinks))  # noqa: B023
            self._tell(messages.Committed(number))

    def _write(self, number: int, snapshots: dict[str, Snapshot]) -> Ack:
        """Runs on an I/O thread."""
        store, owner, worker = self._store.store, self._assignment.owner, self._assignment.worker
        steps = {}
        for name, snapshot in snapshots.items():
            parts = {key: part for key, part in snapshot.parts.items() if part}
            blobs = write_blobs(store, file_name(number, owner, f"{name}-{worker}.state"), parts)
            changes = {key: blobs.get(key) for key in snapshot.parts}
            steps[name] = StepAck(
                snapshot.splits, changes, snapshot.watermark, snapshot.fired_early
            )
        taken = snapshots.values()
        letters = b"".join(letter for snapshot in taken for letter in snapshot.letters)
        file = file_name(number, owner, f"dead-letters-{worker}.jsonl")
        letters_blob = write_blobs(store, file, {0: letters})[0] if letters else None
        read, behind = sum(s.records_read for s in taken), any(s.behind for s in taken)
        return Ack(number, steps, letters_blob, read, behind)

    def _ask_for_checkpoints(self) -> Task[None]:
        asked_after = -1
        while True:
            for operator in self._operators:
                if operator.last_barrier > asked_after and operator.wants_checkpoint():
                    asked_after = operator.last_barrier
                    self._tell(messages.Wanted(asked_after))
            yield WHEN_WOKEN

    def _tell_moves(self) -> Task[None]:
        sources = self._wiring.sources.values()
        pause_s = period_s(self._assignment.options.parallelism)
        while True:
            yield from until(lambda: any(source.moved for source in sources))
            for moved in moves_of(self._wiring):
                self._tell(moved)
            yield from sleep(
                self._host, pause_s, lambda: any(s.has_finished_split for s in sources)
            )

    def _report(self) -> Task[None]:
        options = self._assignment.options
        while True:
            # A report has a line for each split, and the coordinator reads every worker's.
            splits = sum(len(source.feeds) for source in self._wiring.sources.values())
            every_s = REPORT_EVERY_S * (1 if splits * options.parallelism < MANY_SPLITS else 3)
            yield from sleep(self._host, min(every_s, options.checkpoint_timeout_s / 8))
            self._send_report()

    def _send_report(self) -> None:
        worker, now = self._assignment.worker, self._host.now()
        self._tell(report_of(self._wiring, worker, now, self._store.holdup))


def _quietly(task: Task[None]) -> Task[None]:
    with suppress(Exception):
        yield from task
