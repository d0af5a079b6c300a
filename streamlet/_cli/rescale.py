import re
from typing import Any

import click

from streamlet._api.checks import check_count
from streamlet._api.errors import InvalidJob
from streamlet._api.options import MAX_PARALLELISM
from streamlet._cli import parameters
from streamlet._watch.formatting import counted


def _workers(ctx: click.Context, parameter: click.Parameter, text: str) -> int:
    if ".." in text:
        raise InvalidJob(
            f"rescale takes one number, not {text}: "
            "a job scales by itself if it is submitted with a range"
        )
    number: Any = int(text) if re.fullmatch("[0-9]{1,9}", text) else text
    return check_count(number, "--parallelism", most=MAX_PARALLELISM)


@click.command()
@parameters.directory
@click.option(
    "--parallelism",
    "workers",
    required=True,
    metavar="N",
    callback=_workers,
    help="How many workers to run.",
)
def rescale(directory: str, workers: int) -> None:
    """Change the number of workers of the job that runs in DIR, and wait for them."""
    from streamlet._deploy import control
    from streamlet._store.locations import open_blocking_store

    status = control.rescale(
        open_blocking_store(directory), workers, lambda line: click.echo(line, err=True)
    )
    click.echo(f"the job in {directory} has {counted(workers, 'worker')}")
    if status.parallelism_range:
        click.echo("it goes on scaling by itself, within {}..{}".format(*status.parallelism_range))
    else:
        click.echo(f"to keep that after this run, submit it with --parallelism {workers}")
