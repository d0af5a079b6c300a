from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from streamlet._api.errors import printable
from streamlet._cli import parameters
from streamlet._watch import formatting

if TYPE_CHECKING:
    from streamlet._watch.contents import Contents, SourceContents, StateContents


@click.command()
@parameters.directory
@click.option("--key", metavar="KEY", help="Show this key's state. Write a tuple as a JSON array.")
@click.option("--step", metavar="ID", help="Show only this source or stateful step.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=10,
    metavar="N",
    help="How many keys of each step to show; by default 10.",
)
@parameters.older_checkpoint
@parameters.as_json
def inspect(
    directory: str,
    key: str | None,
    step: str | None,
    limit: int,
    checkpoint: int | None,
    as_json: bool,
) -> None:
    """Show the positions and state in DIR's newest checkpoint, or in a savepoint."""
    from streamlet._store.locations import open_blocking_store
    from streamlet._watch.contents import read_contents

    contents = read_contents(
        open_blocking_store(directory), checkpoint, step=step, key=key, limit=limit
    )
    if as_json:
        click.echo(msgspec.json.encode(contents))
    else:
        click.echo("\n".join(map(printable, _lines(contents, key))))


def _lines(contents: "Contents", key: str | None) -> Iterator[str]:
    at = formatting.instant(contents.at)
    yield f'job "{contents.job}", checkpoint {contents.checkpoint} of {at}'
    for source in contents.sources:
        yield from ("", *_source_lines(source))
    for state in contents.states:
        if key is None or state.entries:
            yield from ("", *_state_lines(state))
    if key is not None and not any(state.entries for state in contents.states):
        yield f"no state is stored for the key {key}"


def _source_lines(source: "SourceContents") -> Iterator[str]:
    facts = [source.reads, formatting.counted(len(source.splits), "split")]
    if source.watermark:
        facts.append(f"watermark {formatting.instant(source.watermark)}")
    if source.rewind_to:
        facts.append(f"rewound to {formatting.instant(source.rewind_to)}")
    yield f'source "{source.name}": {", ".join(filter(None, facts))}'
    width = max((len(split["id"]) for split in source.splits), default=0)
    for split in source.splits:
        yield f"  {split['id']:<{width}}  {_json(split['position'])}{'  (ended)' * split['ended']}"


def _state_lines(state: "StateContents") -> Iterator[str]:
    facts = [state.kind]
    if isinstance(state.keys, int):
        facts += [formatting.counted(state.keys, "key"), formatting.size(state.size_bytes)]
    if state.watermark:
        facts.append(f"watermark {formatting.instant(state.watermark)}")
    yield f'state "{state.name}": {", ".join(facts)}'
    for entry in state.entries:
        notes = "".join(
            f"  {name}: {', '.join(map(formatting.instant, times))}"
            for name, times in (("timers", entry.timers), ("clock timers", entry.clock_timers))
            if times
        )
        if state.kind.startswith(("Tumbling", "Sliding", "Session")):
            parts = entry.state or []
        else:
            parts = [entry.state] if entry.state is not None or notes or not entry.waiting else []
        for part in parts:
            yield f"  {_json(entry.key)}: {_json(part)}{notes}"
        if entry.waiting:
            yield f"  {_json(entry.key)} waiting: {_json(entry.waiting)}"
    if isinstance(state.keys, int) and state.keys > len(state.entries):
        yield f"  and {state.keys - len(state.entries):,} more: pass --key, or raise --limit"


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
