"""Jobs around a Kinesis connector, run in this process."""

import subprocess
import sys
import threading
import time
from concurrent.futures import Future

from streamlet import Job, JobFailed
from streamlet.connector import (
    Chunk,
    ConnectorError,
    Listing,
    Sink,
    Source,
    Split,
    SplitReader,
    Writer,
)
from tests.support.waiting import wait_until

CRASH = "the test crashed the job"


class Collector(Sink, Writer):
    """Keeps what it is given. It is transactional only to hear of completed checkpoints."""

    transactional = True

    def __init__(self, crash_once_checkpointed=None):
        self.values = []
        self.checkpointed = []
        self.checkpoints = 0
        self.stalled = False
        self.crashed = False
        self._crash_at = crash_once_checkpointed

    def open(self, context):
        return self

    def write(self, records, receipt):
        self.values += records
        receipt.delivered(len(records))

    def full(self):
        return self.stalled

    def poll(self):
        if self.crashed:
            raise ConnectorError(CRASH)

    def commit(self, checkpoint):
        self.checkpointed = list(self.values)
        self.checkpoints += 1
        if self._crash_at and len(self.values) >= self._crash_at:
            raise ConnectorError(CRASH)


class Values(Source, SplitReader):
    """A finite source of the given values, for the sink's tests."""

    position_type = int
    finite = True

    def __init__(self, values):
        self.format = self
        self._values = list(values)

    def decode(self, payload):
        return self._values[int(payload)]

    def encode(self, value):
        raise NotImplementedError

    def splits(self, listing):
        return [Split("values", 0)]

    def open(self, split, position):
        self._position = position
        return self

    def read(self):
        count = len(self._values)
        return Chunk([b"%d" % i for i in range(self._position, count)], count, stopped=True)


class Running:
    """A job on a thread of its own."""

    def __init__(self, job, sink, options):
        self.sink = sink
        self._checkpoints = options["checkpoints"]
        self._outcome = Future()
        threading.Thread(target=self._run, args=[job, options], daemon=True).start()

    def _run(self, job, options):
        try:
            self._outcome.set_result(job.run(**options))
        except BaseException as error:
            self._outcome.set_exception(error)

    def wait_until(self, condition, what="the condition"):
        def holds():
            ended = self._outcome.done()
            if not (value := condition()) and ended:
                raise AssertionError(f"the job ended before {what}") from self._outcome.exception()
            return value

        return wait_until(holds, what)

    def read(self, count):
        self.wait_until(lambda: len(self.sink.values) >= count, f"{count} records")
        return self.sink.values

    def checkpoint(self):
        """Wait for a checkpoint that began after this call."""
        wanted = self.sink.checkpoints + 2
        self.wait_until(lambda: self.sink.checkpoints >= wanted, "a checkpoint")

    def finish(self):
        self._outcome.result(90)
        return self.sink.values

    def failure(self):
        error = self._outcome.exception(90)
        assert isinstance(error, JobFailed), f"the job ended with {error!r}"
        return str(error)

    def crash(self):
        self.sink.crashed = True
        assert CRASH in self.failure()

    def stop(self, *flags):
        command = [sys.executable, "-m", "streamlet", "stop", self._checkpoints, *flags]
        subprocess.run(command, check=True, timeout=90)
        return self.finish()

    def abandon(self):
        self.sink.crashed = True
        self._outcome.exception(90)


class Jobs:
    """Every run shares one checkpoint directory, unless it names its own."""

    def __init__(self, folder):
        self.checkpoints = folder / "checkpoints"
        self.started = []
        self._defaults = {
            "checkpoints": self.checkpoints,
            "checkpoint_interval": 0.05,
            "checkpoint_timeout": 60,
            "max_restarts": 0,
        }

    def start(self, source, *, sink=None, through=None, **options):
        job, sink = Job("test"), sink or Collector()
        stream = job.source(source, id="in")
        (stream.map(through) if through else stream).sink(sink, id="out")
        self.started.append(Running(job, sink, self._defaults | options))
        return self.started[-1]

    def read(self, source, **options):
        return self.start(source, **options).finish()

    def failure(self, source, **options):
        return self.start(source, **options).failure()

    def read_until_crash(self, source, count):
        """Crash at the first checkpoint that holds `count` records, and return what it holds."""
        run = self.start(source, sink=Collector(count), through=slowly)
        assert CRASH in run.failure()
        return run.sink.checkpointed

    def write(self, values, sink, *, on_failure=None, **options):
        job = Job("test", on_failure=on_failure)
        job.source(Values(values), id="in").sink(sink, id="out")
        job.run(**self._defaults | options)


def slowly(value):
    time.sleep(0.02)  # Leaves time for a checkpoint in the middle of a page.
    return value


def first_listing(**changes):
    """For a test that calls a source itself."""

    def gap(message, splits):
        raise AssertionError(f"the source reported a gap: {message}")

    fields = {"job": "test", "step": "in", "known": {}, "ended": set(), "start_at": None}
    return Listing(
        **fields | {"first": True, "restoring": True, "finite": False} | changes, gap=gap
    )
