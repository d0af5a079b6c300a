"""Runs a job in each guarantee on real processes, three real brokers and moto, under seeded faults.

A seed fixes the input and the order of the faults, but not where each finds the job.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import tests.conftest  # noqa: F401  Sets dummy AWS credentials, and drops the real ones.
from tests.chaos.audit import Violation
from tests.chaos.brokers import BrokerFaults
from tests.chaos.trial import Abandoned, Trial
from tests.servers.kafka_cluster import KafkaCluster
from tests.servers.s3 import moto_server

GUARANTEES = ("at-least-once", "exactly-once")


def run(folder, guarantees, duration_s, seed, per_s):
    """Print what happens, and return whether every promise held."""
    abandoned = threading.Event()

    def say(text):
        print(f"{time.strftime('%H:%M:%S')} {text}\n", end="", flush=True)

    def verdict_on(trial):
        try:
            trial.play(duration_s)
        except Abandoned:
            return "abandoned"
        except Exception as error:
            abandoned.set()
            if not isinstance(error, Violation):
                raise
            return f"FAILED: {error}"
        return "passed"

    with ExitStack() as stack:
        with ThreadPoolExecutor() as starting:
            servers = KafkaCluster(folder / "kafka"), moto_server(folder)
            cluster, s3 = starting.map(stack.enter_context, servers)
        shared = {"seed": seed, "say": say, "abandoned": abandoned}
        brokers = BrokerFaults(cluster, duration_s, **shared)
        trials = []
        for guarantee in guarantees:
            trial = Trial(
                guarantee, cluster, brokers, s3, folder / guarantee, per_s=per_s, **shared
            )
            trials.append(stack.enter_context(closing(trial)))
        pool = stack.enter_context(ThreadPoolExecutor(len(trials)))
        stack.callback(abandoned.set)
        outcomes = pool.map(verdict_on, trials)
        brokers.play(trials)
        verdicts = list(outcomes)

    print(f"\nseed {seed}, {duration_s / 60:g} min")
    print("kafka:", *(f"{n} times {fault}" for fault, n in brokers.struck.items()), sep="\n  ")
    for trial, verdict in zip(trials, verdicts, strict=True):
        print(f"{trial.guarantee}: {verdict}", *trial.figures(), sep="\n  ")
    return set(verdicts) == {"passed"}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="how long the faults go on")
    parser.add_argument("--guarantee", choices=GUARANTEES, help="by default both, side by side")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--rate", type=int, default=100, help="records a second, for each job")
    parser.add_argument("--keep-logs", action="store_true", help="even if the run passes")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="streamlet-chaos-"))
    print(f"seed {options.seed}; the logs are in {folder}", flush=True)
    guarantees = [options.guarantee] if options.guarantee else GUARANTEES
    passed = run(folder, guarantees, options.minutes * 60, options.seed, options.rate)
    if passed and not options.keep_logs:
        shutil.rmtree(folder)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
