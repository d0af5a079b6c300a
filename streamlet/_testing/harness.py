"""Steps a job: a test sends records, moves time, and looks at what has happened so far."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, Self

from streamlet._api.errors import InvalidJob
from streamlet._api.job import Job
from streamlet._api.options import Options, size_bytes
from streamlet._api.steps import KeyedStep, SourceStep
from streamlet._api.times import MICROS, Duration, Instant, duration_micros, to_datetime, to_micros
from streamlet._api.windows import DAY_MICROS
from streamlet._dataflow.messages import COORDINATOR, CheckpointRequest
from streamlet._operators.keyed import KeyedOperator
from streamlet._scheduler.virtual import Clock
from streamlet._state.keys import key_group, owner_of
from streamlet._state.timers import CLOCK, EVENT, NEVER, WALL
from streamlet._store.checkpoints import read_head, read_manifest
from streamlet._store.manifest import Manifest, SourceState
from streamlet._testing.doubles import SPLIT, Fault
from streamlet._testing.virtual_job import VirtualJob, check_ids, check_job

MOMENT_S = 0.2
"""Enough virtual time for a watermark, or what follows a checkpoint, to reach every step."""
_NOT_RUNNING = "the job is not running: use `with Harness(job) as h:`, and h.restart() if it fails"


class _StoppedClock(Clock):
    """The runtime takes time to do its work, but the time of day moves only when a test says."""

    wall_micros = 0

    def wall(self) -> float:
        return self.wall_micros / MICROS


class Harness:
    """Runs `job` inside a `with` block. Each call returns once all that it caused has happened.

    `fail`, `parallelism` and `on_bad_record` are as for `run`, and `state_memory` is as for
    `Job.run`. A job that fails raises `JobFailed`.
    """

    def __init__(
        self,
        job: Job,
        *,
        parallelism: int = 1,
        fail: Mapping[str, Fault] | None = None,
        on_bad_record: Literal["fail", "drop", "dead-letter"] = "fail",
        state_memory: int | str = "1GiB",
    ) -> None:
        self._clock = _StoppedClock()
        # At a midnight, so that a test's waits and windows line up alike whenever it is run.
        self._clock.wall_micros = math.ceil(time.time() * MICROS / DAY_MICROS) * DAY_MICROS
        self._job = VirtualJob(self._clock, fail)
        self._job.deploy(job)
        self._options = Options(
            parallelism=parallelism,
            on_bad_record=on_bad_record,
            state_memory_bytes=size_bytes(state_memory, "state_memory"),
        )
        self._taken: dict[str, int] = {}
        self._submits = 0
        self._is_entered = self._is_running = False

    def __enter__(self) -> Self:
        if self._is_entered:
            raise InvalidJob("this Harness is in use: to start its job again, call h.restart()")
        self._start()
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        self._stop()

    def send(self, source: str, /, *values: Any) -> None:
        """Give a source these records, as `run` takes them. Event time moves after each."""
        check_ids("send", [source], [step.name for step in self._job.plan.of(SourceStep)])
        self._check_running()
        self._job.sources[source].append(values)
        self._settle()

    def advance(self, at: Instant) -> None:
        """Move every source's watermark to `at`, which fires what is due before that."""
        self._check_running()
        if not any(step.event_time for step in self._job.plan.of(SourceStep)):
            raise InvalidJob("advance moves event time, which no source has: wait moves the clock")
        assert self._job.supervisor.coordinator
        self._job.supervisor.coordinator.event_time.advance_to(to_micros(at))
        self._settle()

    def wait(self, duration: Duration) -> None:
        """Move the clock, stopping at each timer that runs on it."""
        self._check_running()
        clock, micros = self._clock, duration_micros(duration, "wait")
        end = clock.wall_micros + micros
        while not self._job.outcome.done() and (due := self._next_clock_timer()) <= end:
            clock.wall_micros = max(due, clock.wall_micros)
            self._run_for(MOMENT_S)
        self._settle()
        # No checkpoint is under way now, so none can time out.
        clock.wall_micros, clock.now = end, clock.now + micros / MICROS
        self._settle()

    def take(self, sink: str) -> list[Any]:
        """The records that the sink has been given since the last `take`."""
        check_ids("take", [sink], self._job.sinks)
        records, start = self._job.sinks[sink].committed(), self._taken.get(sink, 0)
        self._taken[sink] = len(records)
        return records[start:]

    def state(self, step: str, key: Any) -> Any:
        """A copy of what the key holds, or None.

        For windows it is a list of their results so far, and for a join the records that wait.
        """
        with self._loaded("state", step, key) as operator:
            return deepcopy(operator.view(key))

    def timers(self, step: str, key: Any) -> list[datetime]:
        """The times of the key's timers, in event time and on the clock."""
        with self._loaded("timers", step, key) as operator:
            times = operator.state.timers(key, EVENT) + operator.state.timers(key, CLOCK)
        return list(map(to_datetime, sorted(times)))

    @property
    def dead_letters(self) -> list[dict[str, Any]]:
        """All so far, as `streamlet dead-letters --json` prints them."""
        return self._job.dead_letters()

    def restart(self, job: Job | None = None, parallelism: int | None = None) -> None:
        """Stop with a checkpoint, and resume from it: as another job, or on other workers."""
        if not self._is_entered:
            raise InvalidJob(_NOT_RUNNING)
        if parallelism is not None:
            self._options = replace(self._options, parallelism=parallelism)
        if job is not None:
            check_job(job)
        self._stop()
        if job is not None:
            self._job.deploy(job)
        self._start()

    def _start(self) -> None:
        for source in self._job.sources.values():
            source.stop_after(sys.maxsize)
        self._submits += 1
        self._job.submit(self._options, seed=self._submits)
        self._is_running = True
        self._settle()

    def _stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._job.stop()

    def _check_running(self) -> None:
        if not self._is_running:
            raise InvalidJob(_NOT_RUNNING)

    def _settle(self) -> None:
        """A checkpoint waits for every retry, and flushes every batch and dead letter."""
        job = self._job
        job.run_until_read()
        self._run_for(MOMENT_S)
        while not (job.outcome.done() or self._has_saved_all()):
            self._run_to_checkpoint()
            self._run_for(MOMENT_S)
        self._run_to_checkpoint()
        self._run_for(MOMENT_S)
        if job.outcome.done():
            self._is_running = False
            job.outcome.result()

    def _run_for(self, duration_s: float) -> None:
        for host in self._job.cluster.hosts:
            host.wake()
        self._clock.run(self._job.outcome.done, self._clock.now + duration_s)

    def _run_to_checkpoint(self) -> None:
        job = self._job
        if not job.outcome.done():
            before, number = job.store.read_head(), self._newest().number
            job.cluster.workers[0].mailbox.send(COORDINATOR, CheckpointRequest(number))
            self._clock.run(lambda: job.outcome.done() or job.store.read_head() != before)

    def _newest(self) -> Manifest:
        store = self._job.store
        return read_manifest(store, read_head(store)[0].manifests[0])

    def _has_saved_all(self) -> bool:
        return all(
            int(bytes(state.splits[SPLIT].position))
            == len(self._job.sources[name].records_of[SPLIT])
            for name, state in self._newest().steps.items()
            if isinstance(state, SourceState)
        )

    def _next_clock_timer(self) -> int:
        operators = (op for worker in self._job.cluster.workers for op in worker.operators.values())
        keyed = (operator for operator in operators if isinstance(operator, KeyedOperator))
        return min((operator.state.next_due(WALL) for operator in keyed), default=NEVER)

    @contextmanager
    def _loaded(self, caller: str, step: str, key: Any) -> Iterator[KeyedOperator]:
        check_ids(caller, [step], [keyed.name for keyed in self._job.plan.of(KeyedStep)])
        self._check_running()
        worker = self._job.cluster.workers[owner_of(key_group(key), self._options.parallelism)]
        operator = worker.operators[step]
        assert isinstance(operator, KeyedOperator)
        operator.state.load([key])
        yield operator
        operator.state.release()
