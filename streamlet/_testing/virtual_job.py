"""A job with lists for its sources and sinks, on the real runtime and a virtual clock."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from streamlet._api.errors import InvalidJob
from streamlet._api.job import Job
from streamlet._api.options import Options
from streamlet._api.steps import SinkStep, SourceStep, Step
from streamlet._deploy.supervisor import Supervisor
from streamlet._plan.plan import Plan
from streamlet._plan.validation import plan_of
from streamlet._scheduler.virtual import Clock, VirtualHost
from streamlet._store.dead_letters import letter_files, read_letters
from streamlet._testing.doubles import Fault, GivenRecords, KeptRecords
from streamlet._testing.memory_store import MemoryStore
from streamlet._testing.virtual_cluster import VirtualCluster

TURN_S = 0.005
"""Time must pass in a turn, or a handler that always retries at once would never time out."""


class VirtualJob:
    """`deploy` a job, `submit` it, and run the clock. The store and the lists outlast a submit."""

    plan: Plan

    def __init__(self, clock: Clock, fail: Mapping[str, Fault] | None) -> None:
        self.clock = clock
        self.store = MemoryStore()
        self.store.heartbeat_s = 3600
        self.sources: dict[str, GivenRecords] = {}
        self.sinks: dict[str, KeptRecords] = {}
        self._fail = fail or {}

    def deploy(self, job: Job) -> None:
        check_job(job)
        twin = Job(job.name, on_failure=job._on_failure)
        copies: dict[Step, Step] = {}
        for step in job._graph.steps:
            copy = replace(step, inputs=tuple(e._replace(step=copies[e.step]) for e in step.inputs))
            if isinstance(copy, SourceStep):
                given = self.sources.setdefault(step.name, GivenRecords())
                given.own_format, given.one_by_one = copy.source.format, bool(copy.event_time)
                given.identity = copy.source.identity
                copy.source, copy.idle_after_s, copy.follow_clock = given, math.inf, False
            elif isinstance(copy, SinkStep) and step.kind == "sink":
                copy.sink = self.sinks.setdefault(step.name, KeptRecords(self._fail.get(step.name)))
            copies[step] = twin._graph.add(copy)
        check_ids("fail", self._fail, self.sinks)
        self.plan = Plan(twin)

    def submit(self, options: Options, seed: int) -> None:
        host = VirtualHost(self.clock, seed, lambda wait: TURN_S * (wait == "turn"))
        settings = replace(options, max_restarts=0, stop_timeout_s=600)
        self.cluster = VirtualCluster(self.plan, self.store, host)
        self.supervisor = Supervisor(self.plan, settings, host, self.store, self.cluster)
        self.outcome = host.start(self.supervisor.run())

    def run_until_read(self) -> None:
        sources = [self.sources[step.name] for step in self.plan.of(SourceStep)]
        self.clock.run(lambda: self.outcome.done() or not any(s.reading for s in sources))

    def run_to_end(self) -> None:
        self.clock.run(until=self.outcome.done)
        self.outcome.result()

    def stop(self) -> None:
        self.supervisor.signal()
        self.run_to_end()

    def dead_letters(self) -> list[dict[str, Any]]:
        files = letter_files(self.store)
        letters = [letter for file in files for letter in read_letters(self.store, file)]
        return msgspec.json.decode(msgspec.json.encode(letters), type=list[dict[str, Any]])


def check_job(job: Job) -> None:
    if not isinstance(job, Job):
        raise InvalidJob(f"a test needs a Job, not {job!r}")
    plan_of(job)


def check_ids(argument: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            fix = f"use one of {', '.join(known)}" if known else "the job has no step of that kind"
            raise InvalidJob(f'{argument} names "{name}": {fix}')
