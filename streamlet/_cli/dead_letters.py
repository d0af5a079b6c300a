import click
import msgspec

from streamlet._api.errors import printable
from streamlet._cli import parameters
from streamlet._store.dead_letters import Letter, letter_files, read_letters
from streamlet._store.locations import open_blocking_store
from streamlet._watch import formatting


@click.command("dead-letters")
@parameters.directory
@parameters.as_json
def dead_letters(directory: str, as_json: bool) -> None:
    """Show the dead letters of completed checkpoints, oldest first."""
    store = open_blocking_store(directory)
    count = 0
    for file in letter_files(store):
        for letter in read_letters(store, file):
            count += 1
            click.echo(msgspec.json.encode(letter) if as_json else _described(letter))
    if not as_json:
        click.echo(formatting.counted(count, "dead letter"))


def _described(letter: Letter) -> str:
    lines = [
        f'{formatting.instant(letter.time)}  step "{letter.step}"  attempt {letter.attempt}',
        f"  error:   {letter.error.type}: {letter.error.message}",
        f"  payload: {letter.payload_bytes().decode(errors='backslashreplace')}",
    ]
    if letter.origin:
        lines.append(f"  origin:  {letter.origin}")
    return "\n".join(map(printable, lines)) + "\n"
