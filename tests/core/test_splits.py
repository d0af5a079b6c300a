"""Lineage, gaps and read errors: what the runtime does for every source."""

import queue
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from streamlet import Job, JobFailed, TransientError
from streamlet._coordinator.lineage import Lineage
from streamlet._store.manifest import SplitState
from tests.support.connectors import Log, LogReader
from tests.support.directories import newest_checkpoint, positions
from tests.support.faults import Scripted
from tests.support.waiting import wait_until

DIRECTORY = ".streamlet/j"


def run(log, **options):
    job, sink = Job("j"), Scripted()
    job.source(log, id="in").sink(sink, id="out")
    job.run(**options)
    return sink.delivered


def reshard(random, steps):
    """The parents of every shard of a stream that is split and merged at random."""
    parents = {str(shard): () for shard in range(random.randint(1, 3))}
    open_shards = list(parents)
    for _ in range(steps):
        closed = random.sample(open_shards, random.randint(1, min(2, len(open_shards))))
        children = [str(len(parents) + n) for n in range(3 - len(closed))]
        parents.update(dict.fromkeys(children, tuple(closed)))
        open_shards = [shard for shard in open_shards if shard not in closed] + children
    return parents, open_shards


@given(st.randoms(use_true_random=True), st.integers(0, 25))
def test_every_shard_is_read_once_and_after_its_parents(random, steps):
    parents, open_shards = reshard(random, steps)
    lineage, reading, ended, aged_out = Lineage({}), set(), set(), set()
    visible = 0
    while ended | reading != set(parents):
        visible += random.randint(0, 3)
        shards = [shard for shard in list(parents)[:visible] if shard not in aged_out]
        assert not lineage.listed({s: SplitState(Raw(b"0"), parents[s]) for s in shards})
        assert not aged_out & lineage.splits.keys()
        for shard in lineage.start():
            assert shard not in reading | ended
            assert ended.issuperset(parents[shard])
            reading.add(shard)
        for shard in sorted(reading.difference(open_shards)):
            if random.random() < 0.5:
                lineage.checkpointed({shard: SplitState(Raw(b"9"), parents[shard], ended=True)})
                reading.remove(shard)
                ended.add(shard)
        aged_out.update(shard for shard in sorted(ended) if random.random() < 0.1)
        if random.random() < 0.2:
            lineage, reading = Lineage(lineage.splits), set()
    assert reading.issuperset(open_shards)


def test_a_child_starts_after_a_checkpoint_holds_both_parents_ends(in_tmp_path):
    class Checked(Log):
        def open(self, split, position):
            stored = newest_checkpoint(DIRECTORY)["steps"]["in"]["splits"]
            assert all(stored[parent].get("ended") for parent in split.parents)
            return super().open(split, position)

    log = Checked("in", chunk_size=5).append(range(100), "slow").append([100], "fast")
    log.append([101], "child", parents=["slow", "fast"])
    log.end("slow")
    log.end("fast")
    delivered = run(log, checkpoint_interval="1h")
    assert len(delivered) == 102 and delivered[-1] == 101


def test_an_ended_split_leaves_the_checkpoint_once_it_is_no_longer_listed(in_tmp_path):
    log = Log("in").append([1], "old").append([2], "new", parents=["old"])
    log.end("old")
    assert run(log) == [1, 2]
    (log.folder / "old.log").unlink()
    assert run(log) == []
    assert positions(DIRECTORY) == {"new": 1}


def test_a_split_that_vanishes_unread_is_a_gap(in_tmp_path):
    log = Log("in").append([1], "lost").append([2], "kept")
    run(log)
    (log.folder / "lost.log").unlink()
    log.append([3], "kept")
    with pytest.raises(JobFailed, match=r"(?s)lost vanished.*--allow-gap in"):
        run(log)
    assert run(log, allow_gap=["in"]) == [3]


class Flaky(Log):
    """Reads fail while `errors` yields exceptions."""

    errors = iter(())

    def open(self, split, position):
        log = self

        class Reader(LogReader):
            def read(self):
                if error := next(log.errors, None):
                    raise error
                return super().read()

        return Reader(self, split, position)


def test_transient_read_errors_lose_nothing(in_tmp_path):
    log = Flaky("in", chunk_size=2).append(range(6))
    log.errors = iter([TransientError(), None, TimeoutError(), ConnectionError(), None])
    assert run(log, max_restarts=0) == list(range(6))


def test_a_source_that_keeps_failing_gives_up(in_tmp_path):
    log = Flaky("in").append([1])
    log.errors = iter(lambda: TransientError("throttled"), None)
    with pytest.raises(JobFailed, match=r"(?s)cannot read a, after .*throttled.*gave up after 1"):
        run(log, checkpoint_timeout=1, checkpoint_interval=0.2, max_restarts=1)


def test_any_other_read_error_fails_the_job_at_once(in_tmp_path):
    log = Flaky("in").append([1])
    log.errors = iter([PermissionError("denied")])
    with pytest.raises(JobFailed, match='source "in" cannot read a: PermissionError: denied'):
        run(log)


def test_a_reader_that_notifies_is_read_at_once_and_otherwise_left_alone(tmp_path):
    log, reads, waits = Log(tmp_path / "in", finite=False).append([]), [], queue.SimpleQueue()

    class Notifying(LogReader):
        def read(self):
            reads.append(time.monotonic())
            return super().read()

        def notify_when_readable(self, notify):
            waits.put(notify)
            return True

    def write():
        for _ in range(30):
            notify = waits.get()
            log.append([1])
            notify()
            notify()  # A second word, or a late one, must not start a second read.
        wait_until(lambda: len(seen) == 30)
        log.append([b"the end"])

    log.open = lambda split, position: Notifying(log, split, position)
    job, seen = Job("j"), []
    job.source(log, id="in").map(seen.append).discard()
    threading.Thread(target=write, daemon=True).start()
    with pytest.raises(JobFailed, match="failed on a record"):
        job.run(checkpoints=tmp_path / "checkpoints")
    assert seen == [1] * 30 and len(reads) <= 33 and reads[-1] - reads[0] < 15
