"""What a join costs.

python -m benchmarks.joins [interval] [hot] [--records N] [--runs N]

Each job reads JSON from memory on one worker, and its results are counted and checked.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import msgspec

from examples.nexmark.generator import InMemory
from streamlet import Context, Job, Stream

START_S = 1_700_000_000
ORDERS_A_SECOND = 100
WITHIN_S = 60
MAX_DELAY_S = 10


class Event(msgspec.Struct):
    key: str
    cents: int
    note: str
    at: float


def cpu_s(
    sides: list[InMemory[Event]], step: Callable[..., Stream[Any]], results: int, **options: Any
) -> float:
    job, seen = Job("joins"), [0]

    def note(_: object) -> None:
        seen[0] += 1

    streams = [
        job.source(side, id=f"side-{number}", event_time=lambda e: e.at, max_delay=MAX_DELAY_S)
        for number, side in enumerate(sides)
    ]
    step(*streams).map(note).discard()
    with tempfile.TemporaryDirectory() as folder:
        began_at = time.process_time()
        job.run(checkpoints=folder, **options)
        took_s = time.process_time() - began_at
    if seen[0] != results:
        sys.exit(f"expected {results} results, and found {seen[0]}")
    return took_s


def key_of(event: Event) -> str:
    return event.key


def count(left: Stream[Event], right: Stream[Event]) -> Stream[int]:
    """It emits as many results as the joins do, one for each key."""

    def add(_: Event, ctx: Context[str, int]) -> list[int] | None:
        ctx.state += 1
        return [2] if ctx.state == 2 else None

    return left.union(right).key_by(key_of).process(add, state=int, id="n")


def join(left: Stream[Event], right: Stream[Event], **options: Any) -> Stream[Any]:
    return left.key_by(key_of).join(right.key_by(key_of), types=(Event, Event), id="j", **options)


def interval(records: int, runs: int) -> None:
    """Each order has a key of its own, and one shipment up to a minute later."""
    random = Random(0)
    orders = [
        Event(f"order-{n:08}", n, "x" * 40, START_S + n / ORDERS_A_SECOND)
        for n in range(records // 2)
    ]
    shipments = [Event(o.key, 0, o.note, o.at + random.uniform(0, WITHIN_S - 1)) for o in orders]
    sides = [InMemory(sorted(side, key=lambda e: e.at), Event) for side in (orders, shipments)]
    cases = {
        "keyed count": (count, len(orders)),
        "inner join": (lambda a, b: join(a, b, within=(0, WITHIN_S)), len(orders)),
        "left join": (lambda a, b: join(a, b, within=(0, WITHIN_S), how="left"), len(orders)),
    }
    rounds = [{name: cpu_s(sides, *case) for name, case in cases.items()} for _ in range(runs)]
    for name in cases:
        each_us = [round_[name] / records * 1e6 for round_ in rounds]
        ratio = statistics.median(round_[name] / round_["keyed count"] for round_ in rounds)
        print(
            f"{name}: {statistics.median(each_us):.1f} ({min(each_us):.1f} to {max(each_us):.1f}) "
            f"CPU µs a record, {ratio:.2f} times the count"
        )


def hot(records: int, runs: int) -> None:
    """The lefts of one key all wait, in a random order. Then each right matches one of them."""
    for memory in ("1GiB", "4MiB"):
        for waiting in (records // 20, records // 2):
            times = [START_S + n * MAX_DELAY_S / waiting for n in range(waiting)]
            lefts, rights = ([Event("hot", 0, "x" * 40, at + s) for at in times] for s in (0, 30))
            Random(0).shuffle(lefts)
            sides = [InMemory(lefts, Event), InMemory(rights, Event)]
            step = partial(join, within=(30, 30), how="outer")
            took_s = cpu_s(sides, step, waiting, state_memory=memory)
            print(
                f"a hot key with {waiting} records waiting, in {memory}: "
                f"{took_s / waiting / 2 * 1e6:.1f} CPU µs a record"
            )


def main() -> None:
    cases = {case.__name__: case for case in (interval, hot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases), default=list(cases))
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    for name in arguments.cases:
        cases[name](arguments.records, arguments.runs)


if __name__ == "__main__":
    main()
