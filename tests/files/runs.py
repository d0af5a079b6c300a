"""Drives `FileSink` by the sink contract, where a test can stop a run between any two calls."""

import contextlib
import random
import uuid
from concurrent.futures import Future

from streamlet import TransientError
from streamlet.connector import ConnectorError, Recovery, SinkContext
from streamlet_files import FileSink


def call_at_once(function):
    future = Future()
    future.set_result(function())
    return future


class Run:
    """One start of a job, its clock, and the receipt for all that it writes."""

    def __init__(self, sink, prepared=None, *, confirm=lambda: None, committed=False):
        self.now = 0.0
        self._sink = sink if isinstance(sink, FileSink) else FileSink(sink)
        self._names = {"job": "job", "job_id": "id", "step": "out", "owner": uuid.uuid4().hex}
        self._pending = 0
        self._sink.recover(
            Recovery(
                context=self._context(0),
                prepared=prepared or {},
                committed=committed,
                workers_ever=3,
                confirm_ownership=confirm,
            )
        )

    def writer(self, *records, worker=0):
        writer = self._sink.open(self._context(worker))
        self.write(writer, *records)
        return writer

    def write(self, writer, *records):
        self._pending = len(records)
        writer.write(records, self)
        writer.flush()
        assert self._pending == 0

    def delivered(self, count=1):
        self._pending -= count

    def _context(self, worker):
        return SinkContext(
            **self._names,
            worker=worker,
            checkpoint_interval_s=1,
            checkpoint_timeout_s=60,
            call=call_at_once,
            now=lambda: self.now,
        )


def checkpoint(writer, number):
    prepared = {0: writer.prepare(number)}
    writer.commit(number)
    return prepared


def run_with_takeovers(sink, seed, take_away, *, starts):
    """Write `{"n": 0}` and on, and return how many. `take_away` is a reader that removes files.

    Each start has its own parallelism, and is taken over at a random point. Its writers then wake,
    and do all that a writer can do without completing a checkpoint.
    """
    chance = random.Random(seed)
    prepared, saved, number, stale = {}, 0, 0, []
    for _ in range(starts):
        run = Run(sink, prepared)
        for old, writer, may_commit in stale:
            with contextlib.suppress(ConnectorError, TransientError), contextlib.closing(writer):
                if may_commit:
                    writer.commit(number)
                old.write(writer, {"n": -1})
                writer.prepare_final(number + 1)
        take_away()
        writers = [run.writer(worker=worker) for worker in range(chance.randint(1, 3))]
        stale, written = [(run, writer, False) for writer in writers], saved
        for checkpoints_left in reversed(range(chance.randint(1, 5))):
            run.now += chance.random()
            for writer in writers:
                count = chance.randrange(12)
                run.write(writer, *({"n": n} for n in range(written, written + count)))
                written += count
            shares = {worker: writer.prepare(number + 1) for worker, writer in enumerate(writers)}
            if not checkpoints_left and chance.random() < 0.3:
                break
            prepared, saved, number = shares, written, number + 1
            done = len(writers) if checkpoints_left else chance.randrange(len(writers) + 1)
            for writer in writers[:done]:
                writer.commit(number)
            if not checkpoints_left:
                stale = [(run, writer, at >= done) for at, writer in enumerate(writers)]
            take_away()
    Run(sink, prepared)
    for _, writer, _ in stale:
        writer.close()
    take_away()
    return saved
