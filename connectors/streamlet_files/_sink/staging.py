"""Where a `FileSink` keeps files until their checkpoint completes.

Each run stages in a folder of its own, `.staging/<job and step>/<run>`. A file is published by
renaming it out of there, which can happen only once. A later run fences the folder by renaming it.
"""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import msgspec

from streamlet.connector import ConnectorError, Recovery, SinkContext

_STAGING = ".staging"
_FENCED = ".fenced"


class Staged(msgspec.Struct, frozen=True):
    """What a checkpoint holds about one finished file."""

    run: str
    """Its run's folder, relative to the sink's."""
    file: str
    name: str
    """The name under which it is published."""


def run_folder(context: SinkContext) -> Path:
    return Path(_STAGING, _digest(context.job_id, context.step), run_name(context))


def run_name(context: SinkContext) -> str:
    return _digest(context.job_id, context.step, context.owner)


def publish(folder: Path, run: Path, staged: Staged) -> None:
    """Make a file visible, unless it was. `run` is where its run's folder is now."""
    try:
        (run / staged.file).rename(folder / staged.name)
    except FileNotFoundError:
        # Only publishing takes a checkpointed file out of its run's folder, so while that folder
        # is there, the file was published, even if its reader has since taken it away.
        if not (run.is_dir() or (folder / staged.name).exists()):
            raise ConnectorError(
                f"{staged.name} is neither in {folder} nor staged in {folder / staged.run}: "
                "another run has taken the job over, or the folder was moved and must be put back"
            ) from None
    sync(folder)


def take_over(folder: Path, recovery: Recovery) -> None:
    """Fence earlier runs, publish what their last checkpoint holds, and discard the rest."""
    own = folder / run_folder(recovery.context)
    own.mkdir(parents=True, exist_ok=True)
    for parent in own.parents[:4]:
        sync(parent)
    earlier = {run.with_suffix("") for run in own.parent.iterdir()} - {own}
    # A later run takes ownership before it makes its folder. So if this run still owns the job
    # after the listing, every folder listed is an older run's, and is safe to fence.
    recovery.confirm_ownership()
    for run in earlier:
        with contextlib.suppress(FileNotFoundError):
            run.rename(run.with_suffix(_FENCED))

    files = [msgspec.json.decode(data, type=Staged) for data in recovery.prepared.values() if data]
    for staged in [] if recovery.committed else files:
        publish(folder, (folder / staged.run).with_suffix(_FENCED), staged)

    # The next start may restore the same checkpoint, and must find its files' folders again.
    needed = {folder / staged.run for staged in files}
    for run in earlier:
        if run in needed:
            for leftover in run.with_suffix(_FENCED).glob("*"):
                leftover.unlink(missing_ok=True)
        else:
            shutil.rmtree(run.with_suffix(_FENCED), ignore_errors=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _digest(*names: str) -> str:
    return hashlib.sha256(msgspec.json.encode(names)).hexdigest()[:16]
