"""A job's graph, with the questions that the runtime asks of it."""

from typing import TypeVar

from streamlet._api.job import Job
from streamlet._api.steps import KeyedStep, Routing, SourceStep, Step
from streamlet._plan.state_types import schema_of

StepT = TypeVar("StepT", bound=Step)


class Plan:
    """Every worker runs all of the steps, which are listed after their inputs."""

    def __init__(self, job: Job) -> None:
        self.name = job.name
        self.on_failure = job._on_failure
        self.steps = list(job._graph.steps)
        self._sources: dict[Step, list[SourceStep]] = {}
        self._untimed: dict[Step, SourceStep | None] = {}
        for step in self.steps:
            if isinstance(step, SourceStep):
                self._sources[step] = [step]
                self._untimed[step] = None if step.stamped_by == step.name else step
                continue
            inherited = (source for edge in step.inputs for source in self._sources[edge.step])
            self._sources[step] = list(dict.fromkeys(inherited))
            untimed = next(filter(None, (self._untimed[edge.step] for edge in step.inputs)), None)
            self._untimed[step] = None if step.kind == "event_time" else untimed

    def of(self, kind: type[StepT]) -> list[StepT]:
        return [step for step in self.steps if isinstance(step, kind)]

    def sources_of(self, step: Step) -> list[SourceStep]:
        return self._sources[step]

    def untimed_source(self, step: Step) -> SourceStep | None:
        """A source some of whose records leave `step` with no event time, if there is one."""
        return self._untimed[step]

    def path_to_event_time(self, source: SourceStep) -> list[Step]:
        """The steps from after a source up to its `event_time` step. Empty if it has none."""
        path: list[Step] = []
        step = next((step for step in self.steps if step.name == source.stamped_by), source)
        while step is not source:
            path.insert(0, step)
            step = step.inputs[0].step
        return path

    def peers_of(self, source: SourceStep) -> set[str]:
        """The sources that share keyed state with this one, and so keep pace with it."""
        shared = (self._sources[step] for step in self.of(KeyedStep))
        return {peer.name for sources in shared if source in sources for peer in sources}

    def chains(self) -> list[list[Step]]:
        """Steps that hand batches straight on. A chain ends at `key_by` and before `union`."""
        chains: list[list[Step]] = []
        chain_of: dict[Step, list[Step]] = {}
        for step in self.steps:
            routings = [edge.routing for edge in step.inputs]
            if routings != [Routing.FORWARD] or step.kind == "union":
                chains.append([])
                chain_of[step] = chains[-1]
            else:
                chain_of[step] = chain_of[step.inputs[0].step]
            chain_of[step].append(step)
        return chains

    def outline(self) -> list[tuple[str, ...]]:
        """Enough of the graph to notice that a worker imported a different one."""
        return [
            (step.name, _stored_as(step), *(edge.step.name for edge in step.inputs))
            for step in self.steps
        ]


def _stored_as(step: Step) -> str:
    return repr((step.shape, schema_of(step))) if isinstance(step, KeyedStep) else step.kind
