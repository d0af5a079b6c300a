"""The Nexmark queries give what a batch calculation gives, across a restart."""

import subprocess
import sys
from datetime import timedelta

import msgspec
import pytest

from examples.nexmark.events import Event
from examples.nexmark.generator import FIRST_ID, START, generate, labels
from examples.nexmark.inputs import Inputs
from examples.nexmark.queries import QUERIES
from streamlet import Job, Json, Record
from streamlet.testing import run
from tests.joins.nexmark_batch import Batch
from tests.support.connectors import unused_sink, unused_source
from tests.support.processes import ROOT
from tests.support.scale import scaled

EVENTS = list(generate(scaled(800, soak=5000), seed=1, per_second=8))
PAGES = {
    START + timedelta(seconds=start / 20): EVENTS[start : start + 80]
    for start in range(0, len(EVENTS), 80)
}
LABELS = [label for label in labels() if 0 <= label.key - FIRST_ID < len(EVENTS) // 20]
BATCH = Batch({event: at for at, page in PAGES.items() for event in page}, LABELS)
UPDATED_BY = {
    **dict.fromkeys(["q4", "q18", "q19"], lambda row: row[0]),
    **dict.fromkeys(["q15", "q16"], lambda row: row[:3]),
    "q17": lambda result: (result.key, result.start),
}
"""For the queries that emit a row again as it changes: which row a result is."""


class Paged(Inputs):
    """A test moves time after each record, which is quicker if one holds many events."""

    def read(self, event_time=None):
        return super().read(event_time).flat_map(iter)


def in_any_order(rows):
    return sorted(msgspec.json.encode(row, order="sorted") for row in rows)


@pytest.mark.parametrize("parallelism", [1, 3])
@pytest.mark.parametrize("name", QUERIES)
def test_a_query(name, parallelism):
    job = Job(name)
    QUERIES[name](Paged(job, unused_source(Json(list[Event])))).sink(unused_sink(), id="out")
    inputs = {"events": [Record(page, None, "input", "", at, []) for at, page in PAGES.items()]}
    if name == "q13":
        inputs["labels"] = LABELS
    outputs = run(job, inputs, parallelism=parallelism, restart_after=len(PAGES) // 2)
    rows = outputs["out"]
    if name in UPDATED_BY:
        rows = {UPDATED_BY[name](row): row for row in rows}.values()
    assert rows and in_any_order(rows) == in_any_order(getattr(BATCH, name)())
    assert outputs.dead_letters == []


def test_the_same_seed_gives_the_same_events():
    assert list(generate(100, seed=1, per_second=8)) == EVENTS[:100]
    assert list(generate(100, seed=2, per_second=8)) != EVENTS[:100]


def test_the_command_prints_a_querys_results():
    command = ["-m", "examples.nexmark", "q20", "--events", "500", "--parallelism", "2"]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == len(Batch(dict.fromkeys(generate(500)), []).q20()) > 0
