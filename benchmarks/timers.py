"""How the cost of one key grows with its timers, windows and waiting records.

python -m benchmarks.timers

Each job runs at one size and at four times that, and its output is counted. Work that grows as
n log n takes a little over four times as long, and work that grows as n squared sixteen.
"""

import logging
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import table
from streamlet import Job, Json, KeyedStream, Session, Sliding, Stream
from streamlet_files import FileSource

Keyed = KeyedStream[None, int]
Case = tuple[Sequence[int], Callable[[Keyed], Stream[Any]], int]
"""The times of the records, the step that they go through, and how many outputs it must give."""


def timers(n: int) -> Case:
    def step(keyed: Keyed) -> Stream[Any]:
        return keyed.process(
            lambda at, ctx: ctx.timer(at), state=int, on_timer=lambda _: [1], id="p"
        )

    return range(n), step, n


def in_order(n: int) -> Case:
    return range(n), lambda k: k.process(lambda at, _: [at], state=int, in_order=int, id="p"), n


def sessions(n: int) -> Case:
    return range(n), lambda keyed: counted(keyed, Session(0.5)), n


def sliding(n: int) -> Case:
    return range(10), lambda keyed: counted(keyed, Sliding(n, every=1)), n + 9


def counted(keyed: Keyed, window: Session | Sliding) -> Stream[Any]:
    return keyed.window(window).fold(lambda n, _: n + 1, state=int, merge=int.__add__, id="w")


def cpu_s(case: Case) -> float:
    """The records come shuffled, and nothing is due until all have been read."""
    times, step, expected = case
    outputs: list[Any] = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "times.jsonl")
        file.write_text("".join(f"{at}\n" for at in random.Random(0).sample(times, len(times))))
        job, source = Job("timers"), FileSource(file, format=Json(int))
        stream = job.source(source, id="in", event_time=float, max_delay=len(times))
        step(stream.key_by(lambda _: None)).map(outputs.append).discard()
        began_s = time.process_time()
        job.run(checkpoints=Path(folder, "checkpoints"))
        spent_s = time.process_time() - began_s
    assert len(outputs) == expected, f"{len(outputs)} outputs, not {expected}"
    return spent_s


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    cpu_s(timers(1))  # The first job imports the runtime.
    rows = []
    for case, n in (timers, 40_000), (in_order, 40_000), (sessions, 40_000), (sliding, 10_000):
        small_s, large_s = (min(cpu_s(case(size)) for _ in range(3)) for size in (n // 4, n))
        rows.append([case.__name__, f"{n:,}", f"{large_s:.2f}", f"{large_s / small_s:.1f}"])
    print(table(["On one key", "n", "CPU s", "Times that of n / 4"], rows))


if __name__ == "__main__":
    main()
