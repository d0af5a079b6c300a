"""Builds one worker's operators from the plan, and connects them."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from streamlet._api.steps import FoldStep, FunctionStep, ProcessStep, Routing, Step
from streamlet._api.windows import Session
from streamlet._dataflow.channels import Channel, Gate, Output
from streamlet._dataflow.exchange import Exchange
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import EdgeId
from streamlet._operators.joins.join import Join
from streamlet._operators.joins.latest import JoinLatest
from streamlet._operators.key_by import KeyBy
from streamlet._operators.map_batch import MapBatch
from streamlet._operators.operator import Environment, Operator
from streamlet._operators.process import Process
from streamlet._operators.resource import ResourceOperator
from streamlet._operators.sink import SinkOperator
from streamlet._operators.source.event_time import EventTimeOperator
from streamlet._operators.source.operator import SourceOperator
from streamlet._operators.stateless import Chainable, Filter, FlatMap, Map, Stateless
from streamlet._operators.table import TableCopy, TableOwner
from streamlet._operators.windows.fixed import FixedWindows
from streamlet._operators.windows.panes import Panes
from streamlet._operators.windows.pre_fold import PreFold, can_pre_fold
from streamlet._operators.windows.sessions import SessionWindows
from streamlet._plan.plan import Plan


def _fold(step: FoldStep | ProcessStep, env: Environment) -> Operator:
    if isinstance(step, ProcessStep):
        return Process(step, env)
    if step.has_panes:
        return Panes(step, env)
    return (SessionWindows if isinstance(step.window, Session) else FixedWindows)(step, env)


OPERATORS: dict[str, Callable[[Any, Environment], Operator]] = {
    "source": SourceOperator,
    "map": Map,
    "filter": Filter,
    "of_type": Filter,
    "flat_map": FlatMap,
    "map_batch": MapBatch,
    "event_time": EventTimeOperator,
    "union": Operator,
    "key_by": KeyBy,
    "process": Process,
    "distinct": Process,
    "fold": _fold,
    "top": _fold,
    "join": Join,
    "join_latest": JoinLatest,
    "table": TableOwner,
    "copy": TableCopy,
    "resource": ResourceOperator,
    **dict.fromkeys(("sink", "print", "discard"), SinkOperator),
}
"""What runs each `kind` of step."""


class Wiring:
    """An operator for each step, and a channel or an exchange for each edge. Built once."""

    def __init__(self, plan: Plan, env: Environment, mailbox: Mailbox) -> None:
        self.operators = {step.name: OPERATORS[step.kind](step, env) for step in plan.steps}
        readers = Counter(edge.step for step in plan.steps for edge in step.inputs)
        for fold in plan.of(FoldStep) if env.options.parallelism > 1 else ():
            self._pre_fold(fold, readers, env)
        self.sources = {n: op for n, op in self.operators.items() if isinstance(op, SourceOperator)}
        self.controls = {step.name: Channel(mailbox.wake) for step in plan.steps if not step.inputs}
        """Where each source and resource takes the coordinator's barriers and watermarks."""
        self.resources = [op for op in self.operators.values() if isinstance(op, ResourceOperator)]
        self.exchanges: dict[EdgeId, Exchange] = {}
        for step in plan.steps:
            if self._chain(step, readers):
                continue
            channels = self._connect(step, plan, env.options.parallelism, mailbox)
            channels = channels or [self.controls[step.name]]
            self.operators[step.name].input = Gate(channels) if channels[1:] else channels[0]
        for source in self.sources.values():
            path = {s: self.operators[s.name] for s in plan.path_to_event_time(source.step)}
            source.set_path(path)
            for operator in path.values():
                if isinstance(operator, EventTimeOperator):
                    operator.source = source

    def _pre_fold(self, step: FoldStep, readers: Counter[Step], env: Environment) -> None:
        """Have a `key_by` that only these windows read fold for them."""
        key_by, windows = step.inputs[0].step, self.operators[step.name]
        if can_pre_fold(step) and readers[key_by] == 1:
            assert isinstance(key_by, FunctionStep) and isinstance(windows, FixedWindows)
            self.operators[key_by.name] = PreFold(key_by, env, windows)

    def _chain(self, step: Step, readers: Counter[Step]) -> bool:
        """Have a stateless step run in the loop of the one before it, if no other reads that."""
        operator = self.operators[step.name]
        if not isinstance(operator, Stateless):
            return False
        [edge] = step.inputs
        before = self.operators[edge.step.name]
        is_alone = edge.routing is Routing.FORWARD and readers[edge.step] == 1
        if not (is_alone and isinstance(before, Chainable) and before.can_lead()):
            return False
        before.chain_to(operator)
        before.outputs[edge.output].append(operator)
        return True

    def _connect(self, step: Step, plan: Plan, workers: int, mailbox: Mailbox) -> list[Channel]:
        """Attach the step's inputs to their senders. Return the channels that it reads."""
        channels = []
        for index, edge in enumerate(step.inputs):
            sources = frozenset(source.name for source in plan.sources_of(edge.step))
            new_channel = partial(Channel, port=edge.input, sources=sources)
            output: Output
            if edge.routing is Routing.FORWARD:
                channels.append(output := new_channel(mailbox.wake))
            else:
                output = Exchange((step.name, index), edge.routing, workers, mailbox, new_channel)
                self.exchanges[step.name, index] = output
                channels += output.channels
            self.operators[edge.step.name].outputs[edge.output].append(output)
        return channels
