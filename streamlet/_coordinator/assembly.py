"""Puts the workers' acknowledgements together into the next manifest. No I/O."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from streamlet._coordinator.splits import Splits
from streamlet._dataflow.messages import Ack, Snapshot
from streamlet._store.manifest import Blob, KeyedState, Manifest, SinkState, SplitState, StepState


def moved_splits(acks: Iterable[Ack], source: str) -> dict[str, SplitState]:
    return {split: state for ack in acks for split, state in ack.steps[source].splits.items()}


def assemble(
    previous: Manifest,
    acks: Sequence[Ack],
    sources: Iterable[Splits],
    times: Mapping[str, int],
    transactional: Iterable[str],
) -> Manifest:
    """`times` has each source's watermark as it was at the barrier."""
    steps: dict[str, StepState] = {}
    for source in sources:
        name = source.step.name
        steps[name] = replace(source.state(moved_splits(acks, name)), watermark=times[name])
    for name, state in previous.steps.items():
        if isinstance(state, KeyedState):
            shares = [ack.steps[name] for ack in acks]
            steps[name] = replace(
                state,
                groups=_changed(state.groups, shares),
                watermark=max(share.watermark for share in shares),
                fired_early=any(share.fired_early for share in shares),
            )
    sinks = {
        name: SinkState(_changed({}, [ack.steps[name] for ack in acks])) for name in transactional
    }
    return replace(
        previous,
        steps={**steps, **sinks},
        dead_letters=tuple(ack.dead_letters for ack in acks if ack.dead_letters),
        committed=not any(sink.prepared for sink in sinks.values()),
    )


def _changed(blobs: dict[int, Blob], shares: Iterable[Snapshot]) -> dict[int, Blob]:
    merged: dict[int, Blob | None] = dict(blobs)
    for share in shares:
        merged.update(share.blobs)
    return {key: blob for key, blob in merged.items() if blob}
