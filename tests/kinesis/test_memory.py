import time

import psutil

from streamlet_kinesis._sandbox import Fault

STALLED_JOB = """
    from streamlet import Bytes, Job
    from streamlet.connector import Sink, Writer
    from streamlet_kinesis import KinesisSource

    class Stalled(Sink, Writer):
        taken = 0

        def open(self, context):
            return self

        def write(self, records, receipt):
            self.taken += len(records)
            if self.taken < 8000:  # Pages that have passed must be let go of, too.
                receipt.delivered(len(records))
            else:
                print("stalled", flush=True)

    job = Job("test")
    job.source(KinesisSource("wide", format=Bytes()), id="in").sink(Stalled(), id="out")
"""


def test_500_shards_of_full_pages_and_a_stalled_sink_stay_within_the_budget(streamlet, server):
    server.settings.max_stored_bytes = 2**40
    server.create_stream("wide", shards=500)
    server.put("wide", [bytes(100_000)] * 200 * 500)
    slow = server.inject("GetRecords", Fault.STALL, times=None)
    run = streamlet.start("submit", streamlet.write(STALLED_JOB))
    run.wait_until(lambda: slow.hits >= 16)  # The worst case: eight slow reads and eight prompt.
    slow.clear()
    run.wait_until(lambda: "stalled" in run.stdout)
    time.sleep(2)  # Nothing is to happen, so there is no condition to wait for.
    assert len(server.calls("GetRecords")) < 100  # The sink has taken 81 pages.
    # Sixteen pages of 10 MiB, each beside its base64, come to 373 MiB. The 81 would be 810.
    assert psutil.Process(run.process.pid).memory_info().rss < 650 * 2**20
