"""What event time costs a backfill, and a job with very many splits.

python -m benchmarks.event_time [files] [shards] [splits] [kafka]

Each job counts records by key and window, and its counts are checked.
"""

import argparse
import logging
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Producer

from streamlet import Job, JobFailed, Json, Tumbling, WindowResult
from streamlet.connector import Chunk, Listing, Source, Split, SplitReader
from streamlet_files import FileSource
from streamlet_kafka import KafkaSource
from streamlet_kafka._sandbox import MockCluster

KEYS = 10
START_S = 1_700_000_040
WEEK_S = 7 * 86400


class Shards(Source[float, int]):
    """Each shard has records from all of `span_s`, at its own density, and is slow to answer."""

    format = Json(float)
    position_type = int
    finite = True

    def __init__(self, sizes: list[int], span_s: float, page: int, latency_s: float) -> None:
        self.sizes, self.span_s, self.page, self.latency_s = sizes, span_s, page, latency_s

    def splits(self, listing: Listing[int]) -> Iterator[Split[int]]:
        return (Split(str(number), 0, stop=size) for number, size in enumerate(self.sizes))

    def open(self, split: Split[int], position: int) -> SplitReader[int]:
        return ShardReader(self, position, split.stop or 0)


class ShardReader(SplitReader[int]):
    def __init__(self, shards: Shards, position: int, size: int) -> None:
        self._shards, self._position, self._size = shards, position, size
        self.pause_s = shards.latency_s

    def read(self) -> Chunk[int]:
        shards, start = self._shards, self._position
        time.sleep(shards.latency_s)
        self._position = min(start + shards.page, self._size)
        every_s = shards.span_s / self._size
        payloads = [b"%d" % (START_S + n * every_s) for n in range(start, self._position)]
        return Chunk(payloads, self._position, stopped=self._position == self._size)


@dataclass
class Outcome:
    read: int = 0
    counted: int = 0
    read_at_results: list[int] = field(default_factory=list)
    most_held: int = 0
    """The most records that were in windows still open."""
    wall_s: float = 0.0
    cpu_s: float = 0.0


def count(source: Source[float], records: int, *, timed: bool, window_s: int = 60) -> Outcome:
    """Without event time, the job counts by key alone."""
    outcome = Outcome()

    def key_of(at: float) -> int:
        outcome.read += 1
        return int(at) % KEYS

    def note(result: WindowResult[int, int]) -> None:
        outcome.most_held = max(outcome.most_held, outcome.read - outcome.counted)
        outcome.counted += result.value
        outcome.read_at_results.append(outcome.read)

    job = Job("backfill")
    keyed = job.source(source, id="in", event_time=float if timed else None).key_by(key_of)
    if timed:
        counts = keyed.window(Tumbling(window_s)).fold(lambda n, _: n + 1, state=int, id="n")
        counts.map(note).discard()
    else:
        keyed.process(lambda _, c: setattr(c, "state", c.state + 1), state=int, id="n").discard()
    with tempfile.TemporaryDirectory() as folder:
        began_at, cpu_at = time.monotonic(), time.process_time()
        job.run(checkpoints=folder)
        outcome.wall_s, outcome.cpu_s = time.monotonic() - began_at, time.process_time() - cpu_at
    if (outcome.counted if timed else outcome.read) != records:
        sys.exit(f"expected {records} records, and found {outcome.read} and {outcome.counted}")
    return outcome


def files(number: int = 20, each: int = 25_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for file in range(number):
            times = (START_S + n // 10 for n in range(file * each, (file + 1) * each))
            Path(folder, f"{file:02}.jsonl").write_text("\n".join(map(str, times)))
        records = number * each
        outcome = count(FileSource(folder, format=Json(float)), records, timed=True)
    print(
        f"{number} files in order of time: the first window closes at "
        f"{outcome.read_at_results[0] / records:.1%} read, "
        f"and at most {outcome.most_held / records:.1%} of the records are in open windows"
    )


def shards(number: int = 16) -> None:
    sizes = [10_000 + 10_000 * shard // number for shard in range(number)]
    plain, timed = (
        count(Shards(sizes, WEEK_S, 500, 0.05), sum(sizes), timed=timed, window_s=3600)
        for timed in (False, True)
    )
    print(
        f"a week over {number} shards: {plain.wall_s:.1f} s without event time, "
        f"{timed.wall_s:.1f} s with it ({timed.wall_s / plain.wall_s:.2f} times), "
        f"and at most {timed.most_held / number / 500:.1f} reads a shard are in open windows"
    )


def splits(records: int = 800_000) -> None:
    for number in (40, 4000):
        source = Shards([records // number] * number, 600, 50, 0)
        plain, timed = (count(source, records, timed=timed) for timed in (False, True))
        print(
            f"{number} splits, 50 records a read: {plain.cpu_s:.1f} s of CPU without event time, "
            f"{timed.cpu_s:.1f} s with it ({timed.cpu_s / plain.cpu_s:.2f} times)"
        )


def kafka(partitions: int = 500, idle_s: float = 8.0) -> None:
    """The mock cluster's own threads are not Python's, but its CPU is counted."""

    def end_once_idle(producer: Producer) -> None:
        time.sleep(idle_s / 2)
        cpu_at = time.process_time()
        time.sleep(idle_s / 2)
        share = (time.process_time() - cpu_at) / (idle_s / 2)
        threads = threading.active_count()
        print(f"{partitions} idle partitions: {threads} threads, {share:.0%} of a core")
        producer.produce("idle", b"the end")
        producer.flush()

    with MockCluster() as cluster, tempfile.TemporaryDirectory() as folder:
        cluster.create_topic("idle", partitions=partitions)
        producer = Producer({"bootstrap.servers": cluster.bootstrap_servers})
        threading.Thread(target=end_once_idle, args=[producer], daemon=True).start()
        job = Job("idle")
        source = KafkaSource("idle", bootstrap_servers=cluster.bootstrap_servers)
        job.source(source, id="in", event_time=float).discard()
        with suppress(JobFailed):
            job.run(checkpoints=folder)


def main() -> None:
    cases = {case.__name__: case for case in (files, shards, splits, kafka)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases), default=list(cases))
    logging.basicConfig(level=logging.WARNING)
    for name in parser.parse_args().cases:
        cases[name]()


if __name__ == "__main__":
    main()
