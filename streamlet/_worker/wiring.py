"""Builds one worker's operators from the plan, and connects them."""

from collections.abc import Callable

from streamlet._api.options import Options
from streamlet._api.sinks import SinkContext
from streamlet._api.steps import (
    Edge,
    FoldStep,
    FunctionStep,
    KeyedStep,
    MapBatchStep,
    ProcessStep,
    SinkStep,
    SourceStep,
    Step,
)
from streamlet._api.windows import Session
from streamlet._dataflow.channels import Channel, Gate
from streamlet._dataflow.exchange import Exchange
from streamlet._dataflow.mailbox import Mailbox
from streamlet._operators.map_batch import MapBatch
from streamlet._operators.operator import Environment, Operator, Output
from streamlet._operators.process import Process
from streamlet._operators.sink import SinkOperator
from streamlet._operators.source.operator import SourceOperator
from streamlet._operators.stateless import Filter, FlatMap, KeyBy, Map
from streamlet._operators.windows.fold import FixedWindows, Fold, SessionWindows
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import Host, Threads

_STATELESS = {"map": Map, "filter": Filter, "flat_map": FlatMap, "key_by": KeyBy}


class Wiring:
    def __init__(
        self,
        plan: Plan,
        env: Environment,
        mailbox: Mailbox,
        context: Callable[[str], SinkContext],
    ) -> None:
        self.operators: dict[str, Operator] = {}
        self.sources: dict[str, SourceOperator] = {}
        self.controls: dict[str, Channel] = {}
        """Where each source takes the coordinator's barriers and watermarks."""
        self.exchanges: dict[str, Exchange] = {}
        host = env.host
        for step in plan.steps:
            operator = self.operators[step.name] = _operator_for(step, env, context)
            if isinstance(operator, SourceOperator):
                self.sources[step.name] = operator
                operator.input = self.controls[step.name] = Channel(host.wake)
            elif isinstance(step, KeyedStep):
                exchange = Exchange(step.name, env.worker, env.options.parallelism, mailbox, host)
                self.exchanges[step.name] = exchange
                self._connect(step.inputs[0], exchange)
                operator.input = Gate(dict.fromkeys(exchange.channels, _sources(plan, step)))
            else:
                channels = {}
                for edge in step.inputs:
                    self._connect(edge, channel := Channel(host.wake))
                    channels[channel] = _sources(plan, edge.step)
                operator.input = Gate(channels) if len(channels) > 1 else channel

    def _connect(self, edge: Edge, output: Output) -> None:
        sender = self.operators[edge.step.name]
        if edge.late and isinstance(sender, Fold):
            sender.late_outputs.append(output)
        else:
            sender.outputs.append(output)


def _sources(plan: Plan, step: Step) -> frozenset[str]:
    return frozenset(source.name for source in plan.sources_of(step))


def _operator_for(step: Step, env: Environment, context: Callable[[str], SinkContext]) -> Operator:
    if isinstance(step, SourceStep):
        return SourceOperator(step, env)
    if isinstance(step, FunctionStep):
        return _STATELESS[step.kind](step, env)
    if isinstance(step, MapBatchStep):
        return MapBatch(step, env)
    if isinstance(step, ProcessStep):
        return Process(step, env)
    if isinstance(step, FoldStep):
        return (SessionWindows if isinstance(step.window, Session) else FixedWindows)(step, env)
    if isinstance(step, SinkStep):
        return SinkOperator(step, env, context(step.name))
    return Operator(step, env)


def sink_context(
    step: str,
    *,
    job: str,
    job_id: str,
    owner: str,
    worker: int,
    options: Options,
    host: Host,
    threads: Threads | None = None,
) -> SinkContext:
    return SinkContext(
        job=job,
        job_id=job_id,
        step=step,
        worker=worker,
        owner=owner,
        checkpoint_interval_s=options.checkpoint_interval_s,
        checkpoint_timeout_s=options.checkpoint_timeout_s,
        call=(threads or host.threads()).call,
        now=host.now,
    )
