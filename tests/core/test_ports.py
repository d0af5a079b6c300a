"""Edges between steps. No public step has two inputs or sends to all, so these build the edges."""

from streamlet import Job, Stream
from streamlet._api.steps import Routing
from streamlet._dataflow.channels import Channel, Gate
from streamlet._dataflow.elements import Barrier, Batch
from streamlet.testing import run
from tests.support.connectors import unused_sink, unused_source


def test_an_edge_routed_to_all_gives_every_worker_every_record():
    job = Job("j")
    records = job.source(unused_source(), id="in")
    to_all = Stream(job._graph, records._edge._replace(routing=Routing.TO_ALL))
    to_all.map(str).sink(unused_sink(), id="out")
    inputs = {"a": range(50), "b": range(50, 100)}
    out = run(job, {"in": inputs}, parallelism=3, restart_after=20)
    assert sorted(map(int, out["out"])) == sorted([*range(100)] * 3)


def test_a_gate_says_which_input_each_batch_came_by_and_aligns_them():
    left, right = (Channel(lambda: None, port, frozenset("s")) for port in (0, 1))
    gate = Gate([left, right])
    right.send(Batch(["right"]))
    left.send(Barrier(1))
    left.send(Batch(["left"]))
    assert (gate.take().values, gate.port, gate.take()) == (["right"], 1, None)
    right.send(Barrier(1))
    assert (gate.take(), gate.take().values, gate.port) == (Barrier(1), ["left"], 0)
