"""Sources, handlers and checks for the sink's tests. Job files import them too."""

import contextlib
import json
import random
import time
from pathlib import Path

from streamlet import Drop, Job, Json
from streamlet.connector import Chunk, Source, Split, SplitReader
from tests.servers.kafka import read_topic

ENDLESS = 10**9


class Items(Source):
    """A sequence of JSON values, dealt out to `splits`. A later run may be given more of it."""

    format = Json()
    position_type = int
    finite = True

    def __init__(self, items, *, splits=1, chunk=1000, pause_s=0):
        self._items, self._splits, self._chunk, self._pause_s = items, splits, chunk, pause_s

    def splits(self, listing):
        return [Split(str(number), 0) for number in range(self._splits)]

    def open(self, split, position):
        reader = _Reader(self._items[int(split.id) :: self._splits], position, self._chunk)
        reader.pause_s = self._pause_s
        return reader


class _Reader(SplitReader):
    def __init__(self, items, position, chunk):
        self._items, self._position, self._chunk = items, position, chunk

    def read(self):
        items = self._items[self._position : self._position + self._chunk]
        self._position += len(items)
        payloads = [json.dumps(item).encode() for item in items]
        return Chunk(payloads, self._position, stopped=self._position >= len(self._items))


class Scripted(Items, SplitReader):
    """Each read takes one list of values from a generator, which waits by yielding empty ones."""

    pause_s = 0.01

    def __init__(self, script):
        super().__init__([])
        self._script = script

    def open(self, split, position):
        return self

    def read(self):
        items = next(self._script, None)
        return Chunk([json.dumps(item).encode() for item in items or ()], 0, stopped=items is None)


class Handler:
    """Keeps every failure, and decides by `decide`."""

    def __init__(self, decide=lambda failure: Drop()):
        self.failures = []
        self._decide = decide

    def __call__(self, failure):
        self.failures.append(failure)
        return self._decide(failure)

    @property
    def records(self):
        return [failure.record for failure in self.failures]

    @property
    def causes(self):
        return {failure.cause for failure in self.failures}


def copy_job(items, sink, *, on_failure=None, each=lambda item: item, name="test", **pace):
    job = Job(name, on_failure=on_failure)
    job.source(Items(items, **pace), id="in").map(each).sink(sink, id="out")
    return job


def values(messages):
    return [json.loads(message.value()) for message in messages]


def values_in(server, topic):
    return values(read_topic(server.bootstrap_servers, topic))


def kafka_clients(pid="self"):
    """The main thread of each librdkafka client. Its other threads and descriptors end first."""
    names = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names[task.name] = (task / "comm").read_text()
    return {number for number, name in names.items() if name.startswith("rdk:main")}


def kill_at_random(broker, topic, start, times):
    """Start a job and kill it, `times` over. Most kills wait for output; the rest meet start-up."""
    chance = random.Random(7)
    for number in range(times):
        before = sum(broker.end_offsets(topic))
        run = start()
        if number % 3 == 1:
            run.wait_until(lambda run=run: run.stderr, "the first log line")
        else:
            run.wait_until(
                lambda before=before: sum(broker.end_offsets(topic)) > before + 20, "output"
            )
        time.sleep(chance.uniform(0, 0.5))
        assert run.code is None, run.stderr
        run.kill()
