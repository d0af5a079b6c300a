"""Incremental checkpoints, and the merges that keep them small."""

import json
import shutil
import threading
import tracemalloc
from pathlib import Path

import pytest

from streamlet import Job
from tests.state.support import DIRECTORY, Kept, count, layers, rows_in, stored_bytes, submit
from tests.support.connectors import Log
from tests.support.directories import newest_checkpoint, positions
from tests.support.faults import FaultyStore
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_checkpoint_writes_only_the_keys_that_changed_also_after_a_restart():
    submit(range(5000), count, state=int)
    assert submit([0, 0, 7], count, state=int) == [2, 3, 2]
    assert [rows_in(files) for files in layers()] == [5000, 2]
    submit([], count, state=int)
    assert len(layers()) == 2


def test_layers_stay_few_through_many_short_submits():
    submit(range(5000), count, state=int)
    for key in range(60):
        assert submit([key], count, state=int) == [2]
        assert len(layers()) <= 48
    assert len(list(Path(DIRECTORY).rglob("manifest.json"))) == 3
    assert len(list(Path(DIRECTORY, "runs").iterdir())) == 1


def count_or_forget(number, ctx):
    ctx.state += 1
    yield ctx.state
    if number < 0:
        ctx.clear()


class Running:
    """An endless job on a thread. `feed` returns once a checkpoint holds what it gave."""

    def __init__(self, streamlet, store=DIRECTORY):
        self.log, self.sink, self._streamlet = (
            Log("in", finite=False, chunk_size=5000).append([]),
            Kept(),
            streamlet,
        )
        job = Job("j")
        keyed = job.source(self.log, id="in").key_by(abs)
        keyed.process(count_or_forget, state=int, id="n").sink(self.sink, id="out")
        options = {"checkpoints": store, "checkpoint_interval": 0.02}
        self._thread = threading.Thread(target=job.run, kwargs=options, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def feed(self, numbers):
        position = len(self.log.append(numbers).lines("a"))
        wait_until(lambda: positions(DIRECTORY) == {"a": position})

    def __exit__(self, *_):
        self._streamlet.run("stop", DIRECTORY)
        self._thread.join()


def test_merges_keep_the_directory_small_and_a_deleted_key_deleted(streamlet):
    submit(range(1, 4001), count, state=int)
    whole_bytes = stored_bytes()
    with Running(streamlet) as job:
        for key in range(1, 13):
            job.feed([-key])
        wait_until(lambda: len(layers()) < 9)
        assert rows_in(layers()[0]) == 4000  # So the merge had to keep the deletions.
        streamlet.run("savepoint", DIRECTORY, "saved")
        for start in [*range(1001, 4000, 500)] * 3:
            job.feed(range(start, start + 500))
        wait_until(lambda: stored_bytes() < 2 * whole_bytes and rows_in(layers()[0]) == 3988)
    assert submit([1, 13, 1001], count, state=int) == [1, 2, 5]

    shutil.rmtree(DIRECTORY)
    shown = json.loads(streamlet.run("inspect", "saved", "--json").stdout)
    assert shown["states"][0]["keys"] == 3988


def test_a_slow_merge_holds_no_checkpoint_up_and_its_files_are_not_swept(streamlet):
    merging, go_on = threading.Event(), threading.Event()

    def hold(name):
        if "merged" in name:
            draft = Path(DIRECTORY, name).with_name(".draft")
            draft.touch()
            merging.set()
            go_on.wait(60)
            draft.unlink()

    submit(range(1, 101), count, state=int)
    with Running(streamlet, FaultyStore(DIRECTORY, after=hold)) as job:
        job.feed(range(2, 101))
        assert merging.wait(30)
        number = newest_checkpoint(DIRECTORY)["number"]
        wait_until(lambda: newest_checkpoint(DIRECTORY)["number"] > number + 5)
        go_on.set()
        wait_until(lambda: len(layers()) == 1)
    assert submit([1, 2], count, state=int) == [2, 3]


def test_checkpoints_wait_for_a_merge_that_is_far_behind(streamlet):
    go_on = threading.Event()
    store = FaultyStore(DIRECTORY, before=lambda name: "merged" in name and go_on.wait(60))
    with Running(streamlet, store) as job:
        job.feed(range(100))
        fitting = 48 - len(layers())  # A checkpoint may have cut the first hundred in two.
        for key in range(fitting):
            job.feed([key])
        for key in range(fitting, 60):
            job.log.append([key])
            wait_until(lambda: len(job.sink.delivered) > 100 + key)  # noqa: B023
        held_at = len(layers())
        go_on.set()
        job.feed([60])
    assert held_at == 48
    assert submit([0, 59, 61], count, state=int) == [3, 3, 2]


def test_a_checkpoint_takes_little_memory_however_much_it_writes():
    text, keys = "x" * 20_000, 4000  # The keys share it, so the state itself takes next to none.

    def keep(_, ctx):
        ctx.state = text

    tracemalloc.start()
    try:
        submit(range(keys), keep, state=str, running={"checkpoint_interval": "1h"})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert stored_bytes() > keys * len(text) > 2 * peak_bytes
