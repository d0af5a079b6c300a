"""Runs the real runtime under seeded faults, and checks its promises."""

import argparse
import faulthandler
import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from tests.simulation.coverage import Coverage
from tests.simulation.scenario import Scenario

PROGRESS_EVERY = 5000
ENOUGH_SEEDS = 1000
"""So many must reach every feature and fault."""


def collect_seldom():
    """A seed's objects nearly all live until it ends, so looking at them sooner is wasted."""
    gc.freeze()
    gc.set_threshold(100_000)


def play(seed):
    began_at = time.process_time()
    scenario = Scenario(seed).play()
    return seed, scenario.violation, scenario.world.reached, time.process_time() - began_at


def sweep(seeds, jobs, most_failures):
    played, failures, coverage, cpu_s = 0, 0, Coverage(), 0.0
    collect_seldom()
    with ExitStack() as stack:
        results = map(play, seeds)
        if jobs > 1:
            # Unlike multiprocessing's pool, it fails if a process dies, and does not wait for ever.
            pool = ProcessPoolExecutor(jobs, initializer=collect_seldom)
            stack.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(play, seeds, chunksize=50)
        for played, (seed, violation, reached, took_s) in enumerate(results, 1):
            coverage.add(reached)
            cpu_s += took_s
            if violation:
                failures += 1
                print(f"seed {seed}: {violation}", flush=True)
                if failures == most_failures:
                    break
            if played % PROGRESS_EVERY == 0:
                print(f"{played} seeds, {failures} failed", flush=True)
    print(*coverage.report(), sep="\n")
    print(f"{played} seeds from {seeds.start}, {failures} failed, {cpu_s:.0f} s of CPU")
    if failures:
        print("replay one with: python -m tests.simulation --seed SEED")
    if missed := coverage.never_reached() if played >= ENOUGH_SEEDS else []:
        print(f"NEVER REACHED: {', '.join(missed)}")
    return failures or missed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--max-failures", type=int, default=10, help="stop after so many")
    parser.add_argument("--seed", type=int, help="replay one seed, and print its trace")
    parser.add_argument("--messages", action="store_true", help="trace every message too")
    options = parser.parse_args()
    faulthandler.enable()
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if options.seed is None:
        seeds = range(options.first, options.first + options.seeds)
        return bool(sweep(seeds, options.jobs, options.max_failures))
    scenario = Scenario(options.seed, verbose=options.messages).play()
    print(*scenario.story(), sep="\n")
    return bool(scenario.violation)


if __name__ == "__main__":
    sys.exit(main())
