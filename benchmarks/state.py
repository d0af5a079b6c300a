"""Keyed state at size: `large` outgrows memory, and `changes` takes many small checkpoints.

Each figure is of a `streamlet` process of its own. CPU includes its start.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.report import table
from tests.support.directories import newest_checkpoint, positions

JOB = Path(__file__).with_name("state_job.py")


def measured(*arguments, value_chars, watch=None):
    """CPU seconds, peak MiB and the output. The process is killed once `watch` returns true."""
    command = [sys.executable, "-m", "streamlet", *map(str, arguments)]
    env = os.environ | {"VALUE_CHARS": str(value_chars)}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        is_killed = False
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if watch and not is_killed and (is_killed := watch()):
                os.kill(process.pid, 9)
            time.sleep(0.02)
        output.seek(0)
        if ended[1] and not is_killed:
            sys.exit(f"{command} failed:\n{output.read()[-3000:]}")
        return ended[2].ru_utime + ended[2].ru_stime, ended[2].ru_maxrss / 1024, output.read()


def large(folder, keys, memory):
    directory, saved = folder / f"large-{keys}", folder / f"saved-{keys}"
    submit = ("submit", JOB, "--checkpoints", directory, "--state-memory", memory, "--", keys, 0, 0)
    phases = {
        "load, checkpoint and kill": (*submit, "endless"),
        "restore": submit,
        "savepoint": ("savepoint", directory, saved),
        "inspect": ("inspect", saved, "--json"),
    }
    rows = []
    for phase, arguments in phases.items():
        watch = (
            (lambda: positions(directory, "keys") == {"keys": keys}) if "kill" in phase else None
        )
        cpu_s, peak_mib, output = measured(*arguments, value_chars=100, watch=watch)
        rows.append([f"{keys:,} keys in {memory}", phase, f"{cpu_s:.1f}", f"{peak_mib:.0f}"])
    if json.loads(output)["states"][0]["keys"] != keys:
        sys.exit(f"keys were lost: {output}")
    return rows


def changes(folder, keys, checkpoints):
    directory, changed = folder / "changes", keys // 1000
    flags = ("submit", JOB, "--checkpoints", directory, "--checkpoint-interval")
    written, pauses_s, most_bytes = {}, {}, 0

    def restore_s():
        return min(measured(*flags, "1h", "--", keys, 0, 0, value_chars=43)[0] for _ in range(3))

    def watch():
        nonlocal most_bytes
        sizes = {}
        for folder, _, names in os.walk(directory / "checkpoints"):
            for file in (Path(folder, name) for name in names if not name.startswith(".")):
                with contextlib.suppress(FileNotFoundError):
                    sizes[file] = file.stat().st_size
        written.update(sizes)
        most_bytes = max(most_bytes, sum(sizes.values()))
        with contextlib.suppress(FileNotFoundError):
            for file in directory.glob("runs/*/status.json"):
                for checkpoint in json.loads(file.read_bytes())["checkpoints"]:
                    if checkpoint["size_bytes"] and checkpoint["pause_s"]:
                        pauses_s[checkpoint["number"]] = checkpoint["pause_s"]

    measured(*flags, "1h", "--", keys, 0, 0, value_chars=43)
    [layer] = newest_checkpoint(directory)["steps"]["values"]["layers"]
    live_bytes, first_s = sum(file[0][2] for file in layer["files"]), restore_s()
    watch()
    before, arguments = set(written), (keys, changed * checkpoints, changed)
    measured(*flags, "50ms", "--", *arguments, value_chars=43, watch=watch)
    watch()
    written_bytes = sum(size for file, size in written.items() if file not in before)
    changed_bytes = live_bytes * changed * checkpoints / keys
    return [
        ["Live state", f"{live_bytes / 1e6:.0f} MB"],
        ["Written, to the bytes that changed", f"{written_bytes / changed_bytes:.1f}"],
        ["Median pause", f"{statistics.median(pauses_s.values()) * 1000:.1f} ms"],
        ["Longest pause", f"{max(pauses_s.values()) * 1000:.0f} ms"],
        ["The directory at its largest, to the live state", f"{most_bytes / live_bytes:.1f}"],
        ["CPU to restore, at first and at the end", f"{first_s:.2f} and {restore_s():.2f} s"],
    ]


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["large", "changes"]))
@click.option("--keys", default=1_000_000, help="`large` also runs with ten times as many.")
@click.option("--checkpoints", default=1000)
def main(parts, keys, checkpoints):
    with tempfile.TemporaryDirectory() as folder:
        if "large" in parts or not parts:
            rows = [
                row
                for count in (keys, 10 * keys)
                for row in large(Path(folder), count, f"{256 * count / 10**7:g}MiB")
            ]
            print(table(["State", "phase", "CPU s", "peak MiB"], rows), flush=True)
        if "changes" in parts or not parts:
            print(
                table(
                    [f"{checkpoints:,} checkpoints", ""], changes(Path(folder), keys, checkpoints)
                )
            )


main()
