"""Folding before the exchange changes neither a result nor the step that is named for the work."""

import sys
from decimal import Decimal
from operator import add

import pytest

from streamlet import JobFailed, Tumbling
from streamlet.testing import run
from tests.support.connectors import Log, Output
from tests.watch.support import start, status_saying
from tests.windows.test_merging import folding, totals


def test_decimals_add_up_alike_at_any_parallelism():
    def add_third(total, record):
        return total + Decimal(record[2]) / 3

    def total(**running):
        job = folding(Tumbling(30), add_third, state=Decimal, merge=add)
        records = [["a", 1, 100], ["a", 2, 1], ["a", 3, 1]]
        return totals(run(job, {"in": records}, **running)["out"])

    assert total(parallelism=2, restart_after=1) == total()


def test_a_function_that_ends_the_worker_is_blamed_on_its_own_step():
    job = folding(Tumbling(30), lambda n, _: sys.exit(3), merge=add)
    with pytest.raises(JobFailed, match='step "w" failed: SystemExit'):
        run(job, {"in": [["a", 1]]}, parallelism=2)


def test_the_time_of_a_slow_function_is_charged_to_its_own_step(in_tmp_path, streamlet):
    Log("in").append(range(50_000))
    body = """
    from operator import add
    from streamlet import Tumbling
    minutes = job.source(Log("in"), id="in", event_time=float).key_by(abs).window(Tumbling(60))
    minutes.fold(lambda n, _: time.sleep(0.005) or n + 1, state=int, merge=add, id="w").discard()
    """
    start(streamlet, body, "--parallelism", 2)
    status_saying(streamlet, '"w" is the bottleneck')


@pytest.mark.parametrize(
    ("keys", "size", "one", "parts"),
    [(90_000, 1, 1, 1), (110_000, 1, 1, 2), (12, 2**20, "|", 1), (20, 2**20, "|", 2)],
    ids=["few keys", "many keys", "few bytes", "many bytes"],
)
def test_parts_go_on_at_100_000_keys_or_16_mib(keys, size, one, parts, in_tmp_path, streamlet):
    """Each part's state is `one`, so a result counts its parts. Only text can grow."""
    Log("in").append([["a", ""], *([str(key), "x" * size] for key in range(keys)), ["a", ""]])
    job = f"""
        from operator import add
        from streamlet import Job, Tumbling
        from tests.support.connectors import Log, Output

        job, one = Job("j"), {one!r}
        log = Log("in", chunk_size={max(1, 2_000 // size)})
        keyed = job.source(log, id="in", event_time=lambda _: 1).key_by(lambda record: record[0])
        parts = keyed.window(Tumbling(30)).fold(lambda *_: one, state=type(one), merge=add, id="w")
        parts.filter(lambda r: r.key == "a").map(lambda r: r.value).sink(Output("out"), id="o")
    """
    streamlet.run("submit", streamlet.write(job), "--parallelism", 2, "--checkpoint-interval", "1h")
    assert Output("out").read() == [one * parts]
