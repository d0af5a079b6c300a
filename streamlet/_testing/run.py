"""Runs a job on the real runtime and a virtual clock, with lists for its sources and sinks."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import msgspec

from streamlet._api.errors import InvalidJob
from streamlet._api.job import Job
from streamlet._api.options import Options
from streamlet._api.steps import SinkStep, SourceStep, Step, check_count
from streamlet._deploy.supervisor import Supervisor
from streamlet._plan.plan import Plan
from streamlet._plan.validation import plan_of
from streamlet._scheduler.virtual import Clock, VirtualHost
from streamlet._store.dead_letters import letter_files, read_letters
from streamlet._testing.doubles import Fault, GivenRecords, Inputs, KeptRecords
from streamlet._testing.memory_store import MemoryStore
from streamlet._testing.virtual_cluster import VirtualCluster

TURN_S = 0.005
"""Time must pass in a turn, or a handler that always retries at once would never time out."""


class Outputs(dict[str, list[Any]]):
    """The records that reached each sink, by its id."""

    dead_letters: list[dict[str, Any]]
    """As `streamlet dead-letters --json` prints them."""


def run(
    job: Job,
    inputs: Mapping[str, Inputs],
    *,
    restart_after: int | None = None,
    fail: Mapping[str, Fault] | None = None,
    parallelism: int = 1,
    on_bad_record: Literal["fail", "drop", "dead-letter"] = "fail",
) -> Outputs:
    """Run `job` to its end, at which every window and timer fires. Raises as `Job.run` does.

    `inputs` has each source's values by its id, or a dict of splits that hold them. Bytes go
    through the source's format, and a `Record` gives its key, time and headers too.
    `restart_after` stops the job after that many records of each split, and restores it.
    `fail` has, by sink id, a function of a record and its attempt: a `Cause` fails that attempt.
    """
    original, fail = plan_of(job), fail or {}
    sink_ids = [step.name for step in original.of(SinkStep) if step.kind == "sink"]
    _check_ids("inputs", inputs, [step.name for step in original.of(SourceStep)])
    _check_ids("fail", fail, sink_ids)
    sinks = {name: KeptRecords(fail.get(name)) for name in sink_ids}
    sources = {
        step.name: GivenRecords(
            inputs.get(step.name, ()),
            step.source.format,
            one_by_one=bool(step.event_time) or len(inputs) > 1,
        )
        for step in original.of(SourceStep)
    }
    plan = _with_doubles(job, sources, sinks)
    options = Options(
        parallelism=parallelism, on_bad_record=on_bad_record, max_restarts=0, stop_timeout_s=600
    )
    clock, store = Clock(wall_at_start=time.time()), MemoryStore()
    store.heartbeat_s = 3600
    if restart_after is not None:
        check_count(restart_after, "restart_after", least=0)
        _submit(plan, options, clock, store, sources.values(), restart_after)
    _submit(plan, options, clock, store, sources.values(), None)

    outputs = Outputs({name: sink.records for name, sink in sinks.items()})
    letters = [letter for file in letter_files(store) for letter in read_letters(store, file)]
    outputs.dead_letters = msgspec.json.decode(msgspec.json.encode(letters))
    return outputs


def _submit(
    plan: Plan,
    options: Options,
    clock: Clock,
    store: MemoryStore,
    sources: Collection[GivenRecords],
    stop_after: int | None,
) -> None:
    for source in sources:
        source.stop_after(stop_after)
    host = VirtualHost(clock, stop_after is None, lambda wait: TURN_S * (wait == "turn"))
    supervisor = Supervisor(plan, options, host, store, VirtualCluster(plan, store, host))
    outcome = host.start(supervisor.run())
    if stop_after is not None:
        clock.run(until=lambda: outcome.done() or not any(source.reading for source in sources))
        supervisor.signal()
    clock.run(until=outcome.done)
    outcome.result()


def _with_doubles(
    job: Job, sources: Mapping[str, GivenRecords], sinks: Mapping[str, KeptRecords]
) -> Plan:
    twin = Job(job.name, on_failure=job._on_failure)
    copies: dict[Step, Step] = {}
    for step in job._graph.steps:
        copy = replace(step, inputs=tuple(e._replace(step=copies[e.step]) for e in step.inputs))
        if isinstance(copy, SourceStep):
            copy.source, copy.idle_after_s = sources[step.name], math.inf
            copy.follow_clock = False
        elif isinstance(copy, SinkStep):
            copy.sink = sinks.get(step.name, copy.sink)
        copies[step] = twin._graph.add(copy)
    return Plan(twin)


def _check_ids(argument: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise InvalidJob(f'{argument} names "{name}": use one of {", ".join(known)}')
