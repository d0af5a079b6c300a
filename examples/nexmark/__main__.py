"""Prints one query's results over generated events."""

import argparse
import tempfile

from examples.nexmark.events import Event
from examples.nexmark.generator import InMemory, generate
from examples.nexmark.inputs import Inputs
from examples.nexmark.queries import QUERIES
from streamlet import Job

parser = argparse.ArgumentParser("python -m examples.nexmark", description=__doc__)
parser.add_argument("query", choices=QUERIES)
parser.add_argument("--events", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--parallelism", type=int, default=1)
arguments = parser.parse_args()

job = Job(f"nexmark-{arguments.query}")
source = InMemory(generate(arguments.events, seed=arguments.seed), Event)
QUERIES[arguments.query](Inputs(job, source)).print()

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        job.run(checkpoints=folder, parallelism=arguments.parallelism)
