"""Takes each rule out of a copy of the source, and shows what catches that."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.mutations.mutation import SIMULATION
from tests.mutations.rules import MUTATIONS
from tests.servers.common import CACHE

ROOT = Path(__file__).parents[2]
COPIED = ["streamlet", "connectors", "tests"]
MOST_SEEDS = 5000


def python(tree, *arguments):
    # No bytecode: an edit of the same size within the same second would go unnoticed.
    env = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)


def find_failure(tree, mutation):
    """What failed and why, and the command that runs only that; or None."""
    if mutation.caught_by == SIMULATION:
        ran = python(tree, "tests.simulation", "--seeds", MOST_SEEDS, "--max-failures", 1)
        found = re.search(r"^seed (\d+): .*", ran.stdout, re.MULTILINE)
        return found and (found[0], ["tests.simulation", "--seed", found[1]])
    ran = python(tree, "pytest", "-xq", "-rf", "--tb=line", mutation.caught_by)
    found = re.search(r"^FAILED (.+?)(?: - .*)?$", ran.stdout, re.MULTILINE)
    return found and (found[1], ["pytest", "-q", found[1]])


def try_out(tree, mutation):
    file = tree / mutation.file
    source = file.read_text()
    file.write_text(mutation.applied_to(source))
    failure = find_failure(tree, mutation)
    file.write_text(source)
    if not failure:
        return False, f"NOT CAUGHT by {mutation.caught_by}, which passed or was skipped"
    reason, command = failure
    if python(tree, *command).returncode:
        return False, f"FAILS WITH THE RULE IN PLACE TOO: {reason}"
    return True, f"caught by {reason[:150]}"


def main():
    by_name = {mutation.name: mutation for mutation in MUTATIONS}
    parser = argparse.ArgumentParser(prog="python -m tests.mutations", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(by_name)}")
    names = parser.parse_args().names or list(by_name)
    if unknown := [name for name in names if name not in by_name]:
        parser.error(f"there is no mutation {unknown[0]}: --help lists them")

    caught = 0
    with tempfile.TemporaryDirectory(prefix="streamlet-mutations-") as folder:
        tree = Path(folder)
        shutil.copy(ROOT / "pyproject.toml", tree)
        CACHE.mkdir(exist_ok=True)
        (tree / CACHE.name).symlink_to(CACHE)
        for name in COPIED:
            shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
        # Beside the core, as in the wheel, or a test's subprocess would import the installed ones.
        for connector in (tree / "connectors").iterdir():
            (tree / connector.name).symlink_to(connector)
        for name in names:
            print(f"{name}: {by_name[name].rule}", flush=True)
            was_caught, verdict = try_out(tree, by_name[name])
            print(f"  {verdict}", flush=True)
            caught += was_caught
    print(f"{caught} of {len(names)} mutations were caught")
    return caught < len(names)


if __name__ == "__main__":
    sys.exit(main())
