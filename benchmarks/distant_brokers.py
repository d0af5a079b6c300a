"""CPU for a steady 5,000 records a second, sent to three mock brokers that take 20 ms to answer.

python -m benchmarks.distant_brokers
"""

import statistics
import tempfile
import time

from confluent_kafka import Producer

from streamlet import Bytes, Job
from streamlet.connector import Chunk, Source, Split, SplitReader
from streamlet_kafka import KafkaSink

MOCK = {"test.mock.num.brokers": 3, "test.mock.broker.rtt": 20, "log_level": 0}
RECORDS_A_SECOND = 5000
TICK_S = 0.005
WARM_UP_S, MEASURED_S = 3, 4


class Flow:
    """Gives the records that are due, and notes what the process uses once it is warm."""

    def __init__(self):
        self.given = 0
        self.cores = None
        self._began_at = time.monotonic()
        self._warm = None

    def due(self):
        elapsed_s, cpu_s = time.monotonic() - self._began_at, time.process_time()
        if elapsed_s >= WARM_UP_S + MEASURED_S:
            self.cores = (cpu_s - self._warm[1]) / (elapsed_s - self._warm[0])
        elif elapsed_s >= WARM_UP_S:
            self._warm = self._warm or (elapsed_s, cpu_s)
        first, self.given = self.given, int(elapsed_s * RECORDS_A_SECOND)
        return [b"%0100d" % number for number in range(first, self.given)]


class FlowSource(Source, SplitReader):
    format, position_type, finite, pause_s = Bytes(), int, True, TICK_S

    def __init__(self, flow):
        self._flow = flow

    def splits(self, listing):
        return [Split("flow", 0)]

    def open(self, split, position):
        return self

    def read(self):
        return Chunk(self._flow.due(), self._flow.given, ended=self._flow.cores is not None)


def with_streamlet(flow):
    job = Job("distant")
    sink = KafkaSink("out", format=Bytes(), key=bytes, bootstrap_servers="127.0.0.1:1", config=MOCK)
    job.source(FlowSource(flow), id="flow").sink(sink, id="out")
    with tempfile.TemporaryDirectory() as folder:
        job.run(checkpoints=folder, max_restarts=0)


def with_a_loop(flow):
    producer = Producer({**MOCK, "enable.idempotence": True})
    while flow.cores is None:
        for payload in flow.due():
            producer.produce("out", payload, payload)
        producer.poll(0)
        time.sleep(TICK_S)
    producer.flush()


def main():
    cores = {with_streamlet: [], with_a_loop: []}
    for _ in range(3):
        for contender, runs in cores.items():
            contender(flow := Flow())
            runs.append(flow.cores)
    for contender, runs in cores.items():
        spread = f"{statistics.median(runs):.2f} ({min(runs):.2f} to {max(runs):.2f})"
        print(f"{contender.__name__.replace('_', ' ')}: {spread} cores")


if __name__ == "__main__":
    main()
