import click

from streamlet._api.errors import printable
from streamlet._api.steps import MAIN, FoldStep, SinkStep, SourceStep, Step
from streamlet._cli import parameters


@click.command()
@parameters.job_file
@parameters.job_arguments
def plan(target: str, arguments: tuple[str, ...]) -> None:
    """Check a job, and show its chains. Nothing is read or written."""
    from streamlet._deploy.loader import load_job
    from streamlet._plan.validation import plan_of

    checked = plan_of(load_job(target, arguments))
    click.echo(f'job "{checked.name}"')
    for number, chain in enumerate(checked.chains(), 1):
        inputs = ", ".join(edge.label for edge in chain[0].inputs)
        click.echo(f"\nchain {number}" + (f", from {inputs}" if inputs else ""))
        _show(chain[0], chain, depth=1)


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
    elif isinstance(step, FoldStep):
        what = repr(step.window)
    elif isinstance(step, SinkStep) and step.kind == "sink":
        what = type(step.sink).__name__ + ", exactly once" * step.sink.transactional
    else:
        return step.name if ":" in step.name else f'{step.kind} "{step.name}"'
    return f'{step.kind} "{step.name}": {what}'
