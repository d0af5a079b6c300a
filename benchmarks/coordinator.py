"""What coordinating costs as workers and shards grow: the real runtime, on a virtual clock.

python -m benchmarks.coordinator [--workers 16 64 256] [--shards 10000]

The job counts keys in windows. Each shard yields a record every 5 s, so nearly all the work is
overhead. Figures are for 10 s of the job's time, with one checkpoint in them. The coordinator's
CPU includes pickling its messages; sockets, threads and the disk are not in it.
"""

import argparse
import gc
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from zlib import crc32

from streamlet import Job, Json, Tumbling
from streamlet._api.options import Options
from streamlet._dataflow.messages import COORDINATOR, Assignment, Envelope, Exchanged
from streamlet._deploy.supervisor import Supervisor
from streamlet._plan.validation import plan_of
from streamlet._scheduler.virtual import Action, Clock, VirtualHost
from streamlet._store.checkpoints import read_head
from streamlet._testing.memory_store import MemoryStore
from streamlet._testing.virtual_cluster import VirtualCluster
from streamlet.connector import Chunk, Listing, Source, Split, SplitReader

READ_EVERY_S = 5.0
WARM_UP_S = READ_EVERY_S
INTERVAL_S = 10.0


class Shards(Source[tuple[int, float], int]):
    format = Json(tuple[int, float])
    position_type = int

    def __init__(self, count: int, clock: Clock) -> None:
        self._count = count
        self._clock = clock

    def splits(self, listing: Listing[int]) -> Iterator[Split[int]]:
        return (Split(f"shardId-{number:012}", 0) for number in range(self._count))

    def open(self, split: Split[int], position: int) -> SplitReader[int]:
        return Reader(crc32(split.id.encode()), self._clock)


class Reader(SplitReader[int]):
    def __init__(self, key: int, clock: Clock) -> None:
        self._key = key
        self._clock = clock
        self._position = 0

    def read(self) -> Chunk[int]:
        # The first pause differs, which spreads the reads out.
        self.pause_s = READ_EVERY_S * (1 if self._position else self._key / 2**32)
        self._position += 1
        return Chunk([b"[%d,%f]" % (self._key, self._clock.now)], self._position, caught_up=True)


class TimedHost(VirtualHost):
    cpu_s = 0.0

    def perform(self, action: Action) -> None:
        began_at = time.process_time()
        action()
        self.cpu_s += time.process_time() - began_at


class CountingCluster(VirtualCluster):
    timed: list[TimedHost]
    messages: Counter[tuple[str, str]]
    coordinator_bytes = 0
    unpickling_s = 0.0

    def new_host(self, assignment: Assignment) -> VirtualHost:
        self.timed.append(TimedHost(self._host.clock, assignment.worker))
        return self.timed[-1]

    def send(self, receiver: int, envelope: Envelope, /) -> None:
        message, route = envelope.message, "between workers"
        if COORDINATOR in (receiver, envelope.sender):
            route = "to coordinator" if receiver == COORDINATOR else "from coordinator"
            data = pickle.dumps(envelope, pickle.HIGHEST_PROTOCOL)
            self.coordinator_bytes += len(data)
            if receiver == COORDINATOR:
                began_at = time.process_time()
                pickle.loads(data)
                self.unpickling_s += time.process_time() - began_at
        kind = type(message.element if isinstance(message, Exchanged) else message).__name__
        self.messages[route, "Batch" if kind == "bytes" else kind] += 1
        super().send(receiver, envelope)


def measure(workers: int, shards: int) -> None:
    clock, store = Clock(), MemoryStore()
    job = Job("scale")
    (
        job.source(Shards(shards, clock), id="in", event_time=lambda record: record[1])
        .key_by(lambda record: record[0])
        .window(Tumbling(60))
        .fold(lambda count, _: count + 1, state=int, id="counts")
        .discard()
    )
    plan, host = plan_of(job), TimedHost(clock)
    cluster = CountingCluster(plan, store, host)
    cluster.timed, cluster.messages = [], Counter()
    options = Options(parallelism=workers, checkpoint_interval_s=INTERVAL_S)
    host.start(Supervisor(plan, options, host, store, cluster).run())

    clock.run(deadline=WARM_UP_S)
    for timed in (host, *cluster.timed):
        timed.cpu_s = 0.0
    cluster.messages, cluster.coordinator_bytes, cluster.unpickling_s = Counter(), 0, 0.0
    clock.run(deadline=WARM_UP_S + INTERVAL_S)
    manifests = read_head(store)[0].manifests
    if len(manifests) != 2:
        raise SystemExit(f"expected checkpoints 0 and 1, and found {manifests}")

    worker_s = sum(timed.cpu_s for timed in cluster.timed) / workers
    print(
        f"{workers} workers, {shards} shards: "
        f"coordinator {host.cpu_s + cluster.unpickling_s:.2f} s of CPU "
        f"({cluster.unpickling_s:.2f} s unpickling), {cluster.coordinator_bytes / 1e6:.1f} MB "
        f"of messages; each worker {worker_s:.2f} s; "
        f"manifest {len(store.blobs[manifests[0]]) / 1e3:.0f} kB"
    )
    for route in ("to coordinator", "from coordinator", "between workers"):
        counts = [(kind, n) for (way, kind), n in cluster.messages.most_common() if way == route]
        kinds = ", ".join(f"{kind} {count}" for kind, count in counts)
        print(f"  {route}: {sum(count for _, count in counts)} ({kinds})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--shards", type=int, default=10_000)
    options = parser.parse_args()
    # Every process shares this heap, so a collection would be charged to whichever set it off.
    gc.disable()
    for workers in options.workers:
        measure(workers, options.shards)
        gc.collect()


if __name__ == "__main__":
    main()
