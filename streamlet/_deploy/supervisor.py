"""One submit, from taking the directory to giving it back: starts, restarts, rescales, stops."""

from collections.abc import Callable
from functools import partial

from streamlet._api.errors import (
    InvalidJob,
    JobFailed,
    Restartable,
    UnfitState,
    WorkerLost,
    as_job_failure,
    log,
    report,
)
from streamlet._api.failures import backoff_s
from streamlet._api.options import Options
from streamlet._api.stores import Store
from streamlet._api.times import format_duration
from streamlet._coordinator.coordinator import Coordinator
from streamlet._coordinator.lease import RELEASE_TIMEOUT_S, Lease
from streamlet._coordinator.publisher import Publisher
from streamlet._coordinator.restore import Restore
from streamlet._coordinator.status.monitor import Monitor
from streamlet._coordinator.submission import Submission
from streamlet._deploy.cluster import Cluster
from streamlet._deploy.rescaler import Rescaler
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import Host, Task, race, sleep, until, within
from streamlet._store.checkpoints import read_head
from streamlet._store.heartbeat import Heartbeat
from streamlet._store.ownership import Superseded
from streamlet._store.retrying import StoreCalls
from streamlet._store.status import DRAIN, SAVEPOINT, STOP, Status, read_status
from streamlet._watch.job_metrics import JobMetrics

OBSERVE_EVERY_S = 0.5
MAX_RESTART_DELAY_S = 30.0
_OWNER_UNKNOWN = (
    "the store is not answering, so this run may have been replaced: see `streamlet status` first"
)


class Supervisor:
    """Holds the lease, and makes a new `Coordinator` and new workers for each attempt.

    A host drives `run` or `initialise`. Beside the job they write the heartbeat, read requests from
    the store, rescale, and enforce the stop timeout.
    """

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
        metrics: JobMetrics | None = None,
        before_restart: Callable[[], object] | None = None,
    ) -> None:
        self._options = options
        """As submitted. `_submit.options` has the number of workers that there are now."""
        self._host = host
        self._store = store
        self._cluster = cluster
        self._observe = observe
        self._before_restart = before_restart
        self._calls = StoreCalls(host, store, options.checkpoint_timeout_s)
        self._lease = Lease(self._calls, host)
        self._submit = Submission(plan, options, host, self._calls, metrics)
        self._restore = Restore(self._submit, savepoint)
        self._monitor = Monitor(self._submit, self._lease.run)
        self._heartbeat = Heartbeat(store, self._lease.run, host.now)
        self._rescaler = Rescaler(self._submit, cluster)
        self._failures = 0
        """Since an attempt last made progress."""
        self._signals = 0
        self._publisher: Publisher | None = None
        self.coordinator: Coordinator | None = None

    def signal(self) -> None:
        """Ask for a stop; the second time, for one without a checkpoint. Safe from any thread."""
        self._signals += 1
        self._submit.stop = True
        self._host.wake()

    def run(self) -> Task[None]:
        """Returns once the job has finished or stopped cleanly, and raises if it has not."""
        return self._with_lease(self._keep_running())

    def initialise(self) -> Task[None]:
        """Write checkpoint 0, and read nothing."""
        return self._with_lease(self._begin())

    def _with_lease(self, work: Task[object]) -> Task[None]:
        # No `finally`: it would also run when a simulated crash drops this task, and tidy up.
        failure: JobFailed | InvalidJob | None = None
        try:
            yield from race(
                self._stop_in_time(),
                self._acquire(work),
                self._keep_heartbeat(),
                self._rescaler.run(self._status),
                self._show(),
            )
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
            failure = Superseded(self._store)  # Any other error only followed from that.
        yield from self._write_last_status(failure)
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
        head = yield from self._lease.peek()
        if self._options.require_checkpoint and not head.manifests:
            raise JobFailed(
                report(
                    f"{self._store.location} holds no checkpoint, and --require-checkpoint is set",
                    "if the directory was lost, put it back; for a new job, run `streamlet init`",
                )
            )
        yield from self._restore.refuse_another_job(head)
        yield from self._lease.wait_until_free()
        if self._options.parallelism_range:
            last = yield from self._calls.try_once(partial(read_status, self._store, head.run))
            yield from self._rescaler.resume(last)
        yield from work

    def _keep_running(self) -> Task[None]:
        while True:
            try:
                if (yield from self._attempt()):
                    return
                continue
            except UnfitState as error:
                # Not a failure to count: each step causes at most one. But a drain that began
                # again would end the job short of the records that it had read.
                if self._submit.drain:
                    raise
                reason, restart = str(error), "to find the record that made it"
            except Restartable as error:
                self._note_progress()
                self._failures += 1
                # A job that has never run is more likely set up wrongly than in an outage.
                may_pass = self._monitor.has_run or isinstance(error, WorkerLost)
                if not may_pass or self._submit.stop or not self._options.max_restarts:
                    raise
                if self._failures > self._options.max_restarts:
                    gave_up = f"gave up after {self._failures - 1} restarts without progress"
                    raise JobFailed(report(str(error), gave_up)) from error
                reason = str(error)
                restart = f"restart {self._failures} of {self._options.max_restarts}"
            log.warning("%s", report(reason, f"going back to the last checkpoint ({restart})"))
            yield from self._stop_workers()
            self._monitor.restarting(reason)
            if self._before_restart:
                self._before_restart()
            delay_s = backoff_s(self._failures + 2, self._host.random.random(), MAX_RESTART_DELAY_S)
            yield from sleep(self._host, delay_s)

    def _begin(self) -> Task[Coordinator | None]:
        publisher = yield from self._lease.take()
        timeout_s = self._options.start_timeout_s
        late = partial(Restartable, f"restoring took over {format_duration(timeout_s)}")
        sources = yield from within(self._host, timeout_s, self._restore.begin(publisher), late)
        self._publisher = publisher
        if sources is None:
            self._monitor.has_run = self._monitor.finished = self._monitor.drained = True
            return None
        return Coordinator(self._submit, self._monitor, publisher, sources, self._cluster.send)

    def _attempt(self) -> Task[bool]:
        """Return whether the job has ended. If not, the next attempt has other workers."""
        self._rescaler.apply()
        try:
            coordinator = self.coordinator = yield from self._begin()
            if not coordinator:
                return True
            yield from self._cluster.start(coordinator.assignments(), coordinator.mailbox.deliver)
            yield from coordinator.run(self._cluster.silence_s, self._rescaler.started)
            if not coordinator.is_handing_over:
                return True
        except (JobFailed, InvalidJob) as error:
            if isinstance(error, Superseded) or not self._rescaler.is_applied():
                raise
            if (yield from self._is_superseded()):  # Its successor may have swept its files.
                raise Superseded(self._store) from None
            self._rescaler.fall_back(error)
        self._note_progress()
        yield from self._stop_workers()
        self._monitor.rescaling()
        if self._before_restart:
            self._before_restart()
        # Nothing was read since the last checkpoint, so it serves for a stop too.
        return self._submit.stop and not self._submit.drain

    def _note_progress(self) -> None:
        if self.coordinator and self.coordinator.made_progress:
            self._failures = 0

    def _stop_workers(self) -> Task[None]:
        if coordinator := self.coordinator:
            coordinator.shut_down()
            yield from self._cluster.stop()
            self.coordinator = None
            coordinator.take_last_reports()
            if self._submit.metrics:
                self._submit.metrics.workers_stopped()

    def _stop_in_time(self) -> Task[None]:
        """Races the job: once a stop is asked for, this ends it if it does not end by itself."""
        submit, monitor = self._submit, self._monitor
        yield from until(lambda: submit.stop)
        # A drain has restored windows to fire, so it waits for the workers to start.
        yield from until(lambda: not submit.drain or monitor.has_run or self._signals)
        yield from until(lambda: not submit.drain or monitor.phase != "rescaling" or self._signals)
        if not monitor.has_run:
            log.info("stopped before anything was read")
            return
        if monitor.phase == "rescaling":
            return  # It has its last checkpoint already.
        if monitor.phase == "restarting":
            raise JobFailed(f"stopped while restarting after: {monitor.error}")
        monitor.phase, timeout_s = "stopping", self._options.stop_timeout_s
        verb = "draining" if submit.drain else "stopping"
        hint = "; a second signal stops without one" if self._signals else ""
        log.info("%s with a last checkpoint%s", verb, hint)
        yield from sleep(self._host, timeout_s, unless=lambda: self._signals > 1)
        # The checkpoint of a rescale serves for a stop, but has fired nothing.
        ending = self.coordinator
        if ending and ending.has_last_checkpoint and not (submit.drain and ending.is_handing_over):
            log.warning("tidying up was cut short: a source's consumer, or old files, may remain")
            return
        when = "at a second signal" if self._signals > 1 else f"after {format_duration(timeout_s)}"
        raise JobFailed(report(f"stopped without a last checkpoint {when}", *monitor.holdups()))

    def _keep_heartbeat(self) -> Task[None]:
        yield from until(lambda: self._lease.has_owned)
        submit = self._submit
        while True:
            answer = yield from self._calls.try_once(partial(self._heartbeat.beat, self._status()))
            if answer is not None:
                owner, asked = answer
                if owner != self._lease.run:
                    raise Superseded(self._store)
                submit.drain |= DRAIN in asked and not submit.stop
                submit.stop |= bool(asked & {STOP, DRAIN})
                names = (name for name in sorted(asked) if name.startswith(SAVEPOINT))
                submit.savepoints = {name: submit.savepoints.get(name) for name in names}
                self._rescaler.hear(asked)
                self._host.wake()
            yield from sleep(self._host, self._store.heartbeat_s)

    def _show(self) -> Task[None]:
        yield from until(lambda: self._observe)  # To return would end the race, and so the job.
        while self._observe:
            self._observe(self._status())
            yield from sleep(self._host, OBSERVE_EVERY_S)

    def _status(self) -> Status:
        status = self._monitor.status(self._publisher.newest if self._publisher else None)
        status.savepoints = {name: file for name, file in self._submit.savepoints.items() if file}
        self._rescaler.describe(status)
        return status

    def _is_superseded(self) -> Task[bool | None]:
        """None if the store does not say in time."""
        if not self._lease.has_owned:
            return False
        read = self._calls.call(partial(read_head, self._store))
        try:
            found = yield from race(read, sleep(self._host, RELEASE_TIMEOUT_S))
        except JobFailed:
            return False
        return found and found[0].run not in ("", self._lease.run)

    def _write_last_status(self, failure: Exception | None) -> Task[None]:
        self._rescaler.abandon()
        monitor = self._monitor
        monitor.error = str(failure) if failure else None
        monitor.phase = "failed" if failure else "finished" if monitor.finished else "stopped"
        status = self._status()
        if self._observe:
            self._observe(status)
        if self._lease.has_owned:
            last_write = self._calls.try_once(partial(self._heartbeat.beat, status))
            yield from race(last_write, sleep(self._host, RELEASE_TIMEOUT_S))
        yield from self._lease.release()
