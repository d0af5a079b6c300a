import click

from streamlet._cli import parameters


@click.command()
@parameters.directory
@click.argument("target")
@parameters.older_checkpoint
def savepoint(directory: str, target: str, checkpoint: int | None) -> None:
    """Copy a job's state to TARGET, which is self-contained and can be moved."""
    from streamlet._deploy import control
    from streamlet._store.locations import open_blocking_store

    number = control.savepoint(
        open_blocking_store(directory), open_blocking_store(target), checkpoint
    )
    click.echo(f"checkpoint {number} is saved in {target}: start from it with --from {target}")
