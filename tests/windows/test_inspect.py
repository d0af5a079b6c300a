"""What `inspect` shows of local days, clock timers and records that wait for their turn."""

import json
import signal

from tests.support.connectors import Log
from tests.support.directories import positions


def test_inspect_shows_a_days_true_bounds_clock_timers_and_waiting_records(streamlet, in_tmp_path):
    streamlet.write("""
        from streamlet import Job, Tumbling
        from tests.support.connectors import Log

        job = Job("j")
        keyed = job.source(Log("in", finite=False), id="in", event_time=float).key_by(lambda _: "k")
        days = keyed.window(Tumbling(86400, zone="America/New_York"))
        days.fold(lambda n, _: n + 1, state=int, id="days", emit_every=3600).discard()
        keyed.process(lambda *_: None, state=int, in_order=int, id="ordered").discard()
        keyed.process(
            lambda _, ctx: ctx.clock_timer(4102444800), state=int, on_clock_timer=print, id="clock"
        ).discard()
    """)
    Log("in").append([1710072000])
    running = streamlet.start("submit", "job.py", "--checkpoint-interval", "50ms")
    running.wait_until(lambda: positions(".streamlet/j") == {"a": 1})
    running.signal(signal.SIGTERM).wait(0)

    shown = json.loads(streamlet.run("inspect", ".streamlet/j", "--json").stdout)
    entry = {state["name"]: state["entries"][0] for state in shown["states"]}
    day = {"start": "2024-03-10T05:00:00Z", "end": "2024-03-11T04:00:00Z", "value": 1}
    assert entry["days"]["state"] == [day]
    assert entry["clock"]["clock_timers"] == ["2100-01-01T00:00:00Z"]
    assert entry["ordered"]["waiting"] == {
        "in_order": {"size": 1, "first": [["2024-03-10T12:00:00Z", 1710072000]]}
    }
