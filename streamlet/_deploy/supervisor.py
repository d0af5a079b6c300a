"""One submit, from taking the directory to giving it back: starts, restarts and stops."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from streamlet._api.errors import InvalidJob, JobFailed, Restartable, as_job_failure, report
from streamlet._api.failures import backoff_s
from streamlet._api.options import Options
from streamlet._api.stores import Store
from streamlet._api.times import format_duration
from streamlet._coordinator.coordinator import (
    MIN_START_TIMEOUT_S,
    Coordinator,
    Requests,
    WorkerLost,
)
from streamlet._coordinator.lease import RELEASE_TIMEOUT_S, Tenure
from streamlet._coordinator.publisher import Publisher
from streamlet._coordinator.restore import Restore
from streamlet._coordinator.status.monitor import Monitor
from streamlet._dataflow.messages import Assignment, Envelope, Report
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import Host, Task, race, sleep, until, within
from streamlet._store.checkpoints import read_head
from streamlet._store.ownership import Superseded
from streamlet._store.retrying import StoreCalls
from streamlet._store.status import DRAIN, SAVEPOINT, STOP, Status, read_requests, write_status

log = logging.getLogger("streamlet")

OBSERVE_EVERY_S = 0.5
MAX_RESTART_DELAY_S = 30.0
_OWNER_UNKNOWN = (
    "the store is not answering, so this run may have been replaced: see `streamlet status` first"
)


class Cluster(Protocol):
    """Where workers run, and how messages reach them. Called on the coordinator's thread."""

    silence_s: float
    """How long a worker may say nothing before it counts as lost."""

    def start(
        self, assignments: Sequence[Assignment], deliver: Callable[[Envelope], None]
    ) -> Task[None]:
        """Start a worker for each. `deliver` gets their messages, and `Failed` for a lost one."""

    def send(self, worker: int, envelope: Envelope, /) -> None:
        """Never blocks or raises: a message to a worker that is lost is lost with it."""

    def stop(self) -> Task[None]:
        """The workers were told to shut down. Return once they are gone, by force if need be."""


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        host: Host,
        store: Store,
        cluster: Cluster,
        *,
        savepoint: Store | None = None,
        observe: Callable[[Status], None] | None = None,
        before_restart: Callable[[], object] = bool,
    ) -> None:
        self._plan = plan
        self._options = options
        self._host = host
        self._store = store
        self._cluster = cluster
        self._observe = observe
        self._before_restart = before_restart
        self._calls = StoreCalls(host, store, options.checkpoint_timeout_s)
        self._tenure = Tenure(self._calls, host)
        self._restore = Restore(plan, options, host, self._calls, savepoint)
        self._monitor = Monitor(plan, options, host, self._tenure.run, self._calls)
        self._requests = Requests()
        self._signals = 0
        self._publisher: Publisher | None = None
        self._coordinator: Coordinator | None = None

    def signal(self) -> None:
        """Ask for a stop; the second time, for one without a checkpoint. Safe from any thread."""
        self._signals += 1
        self._requests.stop = True
        self._host.wake()

    def run(self) -> Task[None]:
        """Returns once the job has finished or stopped cleanly, and raises if it has not."""
        return self._holding(self._keep_running())

    def initialise(self) -> Task[None]:
        """Write checkpoint 0, and read nothing."""
        return self._holding(self._begin())

    def _holding(self, work: Task[object]) -> Task[None]:
        # Not `finally`: a task that is dropped, as in a simulated crash, must do nothing more.
        failure: JobFailed | InvalidJob | None = None
        try:
            yield from race(self._stop_in_time(), self._acquire(work), self._beat(), self._show())
        except InvalidJob as error:
            failure = error
        except Exception as error:
            failure = as_job_failure(error, "the coordinator failed")
        try:
            yield from self._stop_workers()
        except JobFailed as error:
            failure = failure or error
        is_superseded = failure and (yield from self._is_superseded())
        if is_superseded:
            failure = Superseded(self._store)  # Whatever we tripped on, that is why.
        yield from self._sign_off(failure)
        newest = self._publisher and self._publisher.newest
        if isinstance(failure, JobFailed):
            is_ours = not (self._options.sandbox or isinstance(failure, Superseded))
            note = ""
            if newest and is_ours and self._monitor.has_run:
                note = f"nothing is lost: the job resumes from checkpoint {newest.number}"
            doubt = _OWNER_UNKNOWN if is_superseded is None else ""
            raise JobFailed(report(str(failure), note, doubt)) from None
        if failure:
            raise failure
        if newest and self._monitor.has_run:
            log.info('job "%s" %s at checkpoint %d', newest.job, self._monitor.phase, newest.number)

    def _acquire(self, work: Task[object]) -> Task[None]:
        head = yield from self._tenure.peek()
        if self._options.require_checkpoint and not head.manifests:
            raise JobFailed(
                report(
                    f"{self._store.location} holds no checkpoint, and --require-checkpoint is set",
                    "if the directory was lost, put it back; for a new job, run `streamlet init`",
                )
            )
        yield from self._restore.refuse_another_job(head)
        yield from self._tenure.await_vacancy()
        yield from work

    def _keep_running(self) -> Task[None]:
        failures = 0
        while True:
            try:
                return (yield from self._attempt())
            except Restartable as error:
                if self._coordinator and self._coordinator.made_progress:
                    failures = 0
                failures += 1
                # What never ran is more likely set up wrongly than out for a moment.
                may_pass = self._monitor.has_run or isinstance(error, WorkerLost)
                if not may_pass or self._requests.stop or not self._options.max_restarts:
                    raise
                if failures > self._options.max_restarts:
                    gave_up = f"gave up after {failures - 1} restarts without progress"
                    raise JobFailed(report(str(error), gave_up)) from error
                reason = str(error)
            restart = f"restart {failures} of {self._options.max_restarts}"
            log.warning("%s", report(reason, f"going back to the last checkpoint ({restart})"))
            yield from self._stop_workers()
            self._monitor.restarting(reason)
            self._before_restart()
            delay_s = backoff_s(failures + 2, self._host.random.random(), MAX_RESTART_DELAY_S)
            yield from sleep(self._host, delay_s)

    def _begin(self) -> Task[Coordinator | None]:
        publisher = yield from self._tenure.take()
        timeout_s = max(MIN_START_TIMEOUT_S, self._options.checkpoint_timeout_s)
        late = partial(Restartable, f"restoring took over {format_duration(timeout_s)}")
        sources = yield from within(self._host, timeout_s, self._restore.begin(publisher), late)
        self._publisher = publisher
        if sources is None:
            self._monitor.has_run = self._monitor.finished = self._monitor.drained = True
            return None
        return Coordinator(
            self._plan,
            self._options,
            self._host,
            self._cluster.send,
            publisher=publisher,
            sources=sources,
            requests=self._requests,
            monitor=self._monitor,
            silence_s=self._cluster.silence_s,
        )

    def _attempt(self) -> Task[None]:
        coordinator = self._coordinator = yield from self._begin()
        if coordinator:
            yield from self._cluster.start(coordinator.assignments(), coordinator.mailbox.deliver)
            yield from coordinator.run()

    def _stop_workers(self) -> Task[None]:
        if coordinator := self._coordinator:
            coordinator.shut_down()
            yield from self._cluster.stop()
            self._coordinator = None
            for _, worker, message in coordinator.mailbox.take():
                if isinstance(message, Report):
                    self._monitor.hear(worker, message)

    def _stop_in_time(self) -> Task[None]:
        requests, monitor = self._requests, self._monitor
        yield from until(lambda: requests.stop)
        # A drain has restored windows to fire, so it waits for the workers to start.
        yield from until(lambda: not requests.drain or monitor.has_run or self._signals)
        if not self._monitor.has_run:
            log.info("stopped before anything was read")
            return
        if self._monitor.phase == "restarting":
            raise JobFailed(f"stopped while restarting after: {self._monitor.error}")
        self._monitor.phase, timeout_s = "stopping", self._options.stop_timeout_s
        verb = "draining" if requests.drain else "stopping"
        hint = "; a second signal stops without one" if self._signals else ""
        log.info("%s with a last checkpoint%s", verb, hint)
        yield from sleep(self._host, timeout_s, unless=lambda: self._signals > 1)
        if self._coordinator and self._coordinator.has_last_checkpoint:
            log.warning("tidying up was cut short: a source's consumer, or old files, may remain")
            return
        when = "at a second signal" if self._signals > 1 else f"after {format_duration(timeout_s)}"
        raise JobFailed(
            report(f"stopped without a last checkpoint {when}", *self._monitor.holdups())
        )

    def _beat(self) -> Task[None]:
        yield from until(lambda: self._tenure.has_owned)
        requests = self._requests
        while True:
            answer = yield from self._calls.try_once(partial(self._exchange, self._status()))
            if answer is not None:
                owner, asked = answer
                if owner != self._tenure.run:
                    raise Superseded(self._store)
                requests.drain |= DRAIN in asked and not requests.stop
                requests.stop |= bool(asked & {STOP, DRAIN})
                names = (name for name in sorted(asked) if name.startswith(SAVEPOINT))
                requests.savepoints = {name: requests.savepoints.get(name) for name in names}
                self._host.wake()
            yield from sleep(self._host, self._store.heartbeat_s)

    def _exchange(self, status: Status) -> tuple[str, set[str]]:
        """Runs on an I/O thread."""
        owner = read_head(self._store)[0].run
        asked = read_requests(self._store, status.run)
        if owner == status.run:
            write_status(self._store, status)
        return owner, asked

    def _show(self) -> Task[None]:
        yield from until(lambda: self._observe)
        while self._observe:
            self._observe(self._status())
            yield from sleep(self._host, OBSERVE_EVERY_S)

    def _status(self) -> Status:
        status = self._monitor.status(self._publisher.newest if self._publisher else None)
        status.savepoints = {name: file for name, file in self._requests.savepoints.items() if file}
        return status

    def _is_superseded(self) -> Task[bool | None]:
        """None if the store does not say in time."""
        if not self._tenure.has_owned:
            return False
        read = self._calls.call(partial(read_head, self._store))
        try:
            found = yield from race(read, sleep(self._host, RELEASE_TIMEOUT_S))
        except JobFailed:
            return False
        return found and found[0].run not in ("", self._tenure.run)

    def _sign_off(self, failure: Exception | None) -> Task[None]:
        monitor = self._monitor
        monitor.error = str(failure) if failure else None
        monitor.phase = "failed" if failure else "finished" if monitor.finished else "stopped"
        status = self._status()
        if self._observe:
            self._observe(status)
        if self._tenure.has_owned:
            last_word = self._calls.try_once(partial(self._exchange, status))
            yield from race(last_word, sleep(self._host, RELEASE_TIMEOUT_S))
        yield from self._tenure.release()
