"""Fits a checkpoint to the job as it is now, and refuses whatever would lose something."""

import msgspec
from msgspec.structs import replace

from streamlet._api.errors import JobFailed, log, printable, report
from streamlet._api.steps import FoldStep, KeyedStep, ProcessStep, SinkStep, SourceStep, Step
from streamlet._api.stores import Store
from streamlet._plan.plan import Plan
from streamlet._plan.state_types import Schema, removed_fields, schema_of
from streamlet._state.snapshots import StateSnapshots
from streamlet._store.checkpoints import read_blobs
from streamlet._store.manifest import KeyedState, Manifest, SinkState, SourceState, StepState

_ON_TIMER = "on_timer"


def restorable_state(
    plan: Plan, manifest: Manifest, store: Store, drop_state: frozenset[str]
) -> dict[str, StepState]:
    """The stored state that the job starts with. Blocks, since a changed type is tried out."""
    steps = {step.name: step for step in plan.steps}
    states: dict[str, StepState] = {}
    refusals = {}
    for name, state in manifest.steps.items():
        step = steps.get(name)
        if isinstance(state, SinkState) and not isinstance(step, SinkStep) and manifest.committed:
            continue
        reason = _mismatch(step, state, store, thorough=name in drop_state)
        if reason is None:
            states[name] = state
        elif name in drop_state:
            log.warning('the state of "%s" is dropped, as --drop-state asks: %s', name, reason)
        else:
            refusals[name] = f'"{name}": {reason}'
    if refusals:
        flags = " ".join(f"--drop-state {name}" for name in refusals)
        raise JobFailed(
            report(
                f"restoring checkpoint {manifest.number} would lose state",
                *refusals.values(),
                f"to go on without that state pass {flags}; or if the job changed, undo that",
            )
        )

    for keyed in plan.of(KeyedStep):
        stored = states.get(keyed.name, KeyedState(_shape(keyed), {}))
        states[keyed.name] = replace(stored, schema=_schema(keyed))
    for sink in plan.of(SinkStep):
        if sink.sink.transactional:
            states.setdefault(sink.name, SinkState())
    return states


def _schema(step: KeyedStep) -> Schema:
    has_timers = isinstance(step, ProcessStep) and step.on_timer
    return schema_of(step) | ({_ON_TIMER: "Function"} if has_timers else {})


def _shape(step: KeyedStep) -> str:
    return repr(step.window) if isinstance(step, FoldStep) else "process"


def _mismatch(step: Step | None, state: StepState, store: Store, *, thorough: bool) -> str | None:
    if isinstance(state, SourceState) and isinstance(step, SourceStep):
        return _source_mismatch(step, state)
    if isinstance(state, KeyedState) and isinstance(step, KeyedStep):
        return _keyed_mismatch(step, state, store, thorough)
    if isinstance(state, SinkState) and isinstance(step, SinkStep):
        return None
    return (
        "the job has no step with this id any more" if step is None else f"it is now a {step.kind}"
    )


def _source_mismatch(step: SourceStep, state: SourceState) -> str | None:
    if state.identity != step.source.identity:
        return printable(f"it read {state.identity}, and now reads {step.source.identity}")
    decode = msgspec.json.Decoder(step.source.position_type).decode
    try:
        for split in state.splits.values():
            decode(split.position)
    except msgspec.DecodeError as error:
        return printable(f"a stored position is not one of this source's: {error}")
    return None


def _keyed_mismatch(step: KeyedStep, state: KeyedState, store: Store, thorough: bool) -> str | None:
    if state.fired_early:
        return "it fired windows or timers early when the job drained, and would fire them again"
    if state.shape != _shape(step):
        return f"it was {state.shape}, and is now {_shape(step)}"
    schema = _schema(step)
    # An equal schema can hide a change, such as an enum's members. A worker then fails to load the
    # state and advises --drop-state, which sets `thorough`, so that the change is found here.
    if (schema == state.schema and not thorough) or not state.groups:
        return None
    if removed := removed_fields(state.schema, {_ON_TIMER: "", **schema}):
        return f"its type no longer has {', '.join(removed)}"
    codec = StateSnapshots(step).codec
    for _, data in read_blobs(store, state.groups):
        try:
            if codec.decode(data).timers and isinstance(step, ProcessStep) and not step.on_timer:
                return "it has timers set, and no on_timer any more"
        except ValueError as error:
            return printable(f"the stored state does not fit its new type: {error}")
    return None
