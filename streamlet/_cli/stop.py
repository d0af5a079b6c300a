import click

from streamlet._cli import parameters


@click.command()
@parameters.directory
@click.option("--drain", is_flag=True, help="Fire every window and timer: the job ends for good.")
def stop(directory: str, drain: bool) -> None:
    """Stop the job that runs in DIR, with a last checkpoint, and wait for it."""
    from streamlet._deploy import control
    from streamlet._store.locations import open_blocking_store

    outcome = control.stop(open_blocking_store(directory), drain=drain)
    click.echo(f"the job in {directory} {'is' if outcome == 'not running' else 'has'} {outcome}")
