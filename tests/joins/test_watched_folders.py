"""A watched folder has no split between its files, and must hold time back all the same."""

import pytest

from streamlet import Job, JobFailed
from streamlet_files import FileSource


@pytest.mark.parametrize(("idle_after", "first_result"), [(3600, (1, 2)), (0.1, (1, None))])
def test_a_join_waits_for_the_other_folder_until_that_is_idle(
    in_tmp_path, tmp_path, idle_after, first_result
):
    job, results = Job("j"), []

    def watch(name):
        source = FileSource(f"{name}*.jsonl", watch="20ms")
        times = job.source(source, id=name, event_time=float, idle_after=idle_after)
        return times.key_by(lambda _: "all")

    def ship(_):
        """Called once time has passed the first order's deadline, on the orders' side."""
        if first_result == (1, 2):
            (tmp_path / "new").write_text("2\n")
            (tmp_path / "new").rename(tmp_path / "shipments.jsonl")

    def end(pair):
        results.append(pair)
        raise RuntimeError("seen enough")

    (tmp_path / "orders.jsonl").write_text("1\n500\n")
    orders, shipments = watch("orders"), watch("shipments")
    orders.process(lambda at, _: [at], state=int, in_order=int, id="p").map(ship).discard()
    pairs = orders.join(shipments, types=(int, int), within=60, how="left", id="pairs")
    pairs.map(end).discard()
    with pytest.raises(JobFailed, match="seen enough"):
        job.run()
    assert results == [first_result]
