"""What each Nexmark query costs.

python -m benchmarks.nexmark [QUERY ...] [--events N] [--runs N]

Each reads JSON from memory on one worker, and discards its results, which the tests check.
"""

import argparse
import logging
import statistics
import tempfile
import time

from benchmarks.report import table
from examples.nexmark.events import Event
from examples.nexmark.generator import InMemory, generate
from examples.nexmark.inputs import Inputs
from examples.nexmark.queries import QUERIES
from streamlet import Job


def cpu_s(query: str, source: InMemory[Event]) -> float:
    job = Job(f"nexmark-{query}")
    QUERIES[query](Inputs(job, source)).discard()
    with tempfile.TemporaryDirectory() as folder:
        began_at = time.process_time()
        job.run(checkpoints=folder)
        return time.process_time() - began_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help=f"by default all of: {', '.join(QUERIES)}")
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.queries) - set(QUERIES):
        parser.error(f"there is no query {unknown.pop()}: --help lists them")
    logging.disable(logging.WARNING)
    source = InMemory(generate(arguments.events, seed=0), Event)
    queries = arguments.queries or list(QUERIES)
    rounds = [[cpu_s(query, source) for query in queries] for _ in range(arguments.runs)]
    costs_us = (
        statistics.median(runs) / arguments.events * 1e6 for runs in zip(*rounds, strict=True)
    )
    rows = [[query, f"{cost:.1f}"] for query, cost in zip(queries, costs_us, strict=True)]
    print(table(["Query", "CPU µs an event"], rows))


if __name__ == "__main__":
    main()
