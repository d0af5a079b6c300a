import click

from streamlet._api.errors import printable
from streamlet._api.steps import MAIN, FoldStep, JoinStep, SinkStep, SourceStep, Step
from streamlet._cli import parameters


@click.command()
@parameters.job_file
@click.option(
    "--checkpoints", metavar="DIR|s3://...", help="Also say what a submit would do with this state."
)
@parameters.job_arguments
def plan(target: str, checkpoints: str | None, arguments: tuple[str, ...]) -> None:
    """Check a job, and show its chains. No record is read, and nothing is written."""
    from streamlet._deploy.loader import load_job
    from streamlet._plan.validation import plan_of

    checked = plan_of(load_job(target, arguments))
    click.echo(f'job "{checked.name}"')
    for number, chain in enumerate(checked.chains(), 1):
        inputs = ", ".join(edge.label for edge in chain[0].inputs)
        click.echo(f"\nchain {number}" + (f", from {inputs}" if inputs else ""))
        _show(chain[0], chain, depth=1)
    for join in checked.of(JoinStep):
        if not (join.within or join.window or join.keep_micros):
            click.echo(
                f'warning: join "{join.name}" ({join.where}) keeps every record, so its state '
                "only grows: pass within=, window= or ttl=",
                err=True,
            )
    if checkpoints is not None:
        from streamlet._deploy.control import preview
        from streamlet._store.locations import open_blocking_store

        click.echo()
        for line in preview(checked, open_blocking_store(checkpoints)):
            click.echo(line)


def _show(step: Step, chain: list[Step], depth: int) -> None:
    output = step.inputs[0].output if depth > 1 else MAIN
    port = "" if output == MAIN else f"({output}) "
    click.echo(f"{'  ' * depth}{port}{_label(step)}")
    for reader in chain[1:]:
        if reader.inputs[0].step is step:
            _show(reader, chain, depth + 1)


def _label(step: Step) -> str:
    if isinstance(step, SourceStep):
        what = f"{type(step.source).__name__} {printable(step.source.identity)}".strip()
    elif isinstance(step, FoldStep | JoinStep):
        what = step.shape
    elif isinstance(step, SinkStep) and step.kind == "sink":
        what = type(step.sink).__name__ + ", exactly once" * step.sink.transactional
    else:
        return step.name if ":" in step.name else f'{step.kind} "{step.name}"'
    return f'{step.kind} "{step.name}": {what}'
