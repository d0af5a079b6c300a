"""One job, in one guarantee, from its first record through its faults to the audit's verdict."""

import math
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from functools import partial
from statistics import median_low
from urllib.parse import urlsplit

from streamlet_kinesis._sandbox import KinesisServer
from tests.chaos import faults, leaks, traffic
from tests.chaos.audit import Audit, Ledger, Violation
from tests.chaos.deployment import PATIENCE_S, Deployment
from tests.chaos.disk import small_disk
from tests.chaos.growth import Growth
from tests.chaos.lake import Lake, QuietProxy

TICK_S = 0.1
READ_S3_EVERY_S = 1
SAMPLE_EVERY_S = 5
LONGEST_HOLD_S = 6
QUIET_S = 1.5
"""How long each process is counted for. It spans a whole checkpoint interval."""
RELEASE_S = 90
"""A client that was given up on may be waiting out a socket timeout before it closes."""
MUST_BE_EXERCISED = [
    *("pairs", "lone records"),
    *("look-ups of a changed entry", "look-ups of a deleted entry"),
    *(f"statuses with state of {step} on disk" for step in ("count", "join", "table")),
    *("rescales", "files in S3"),
]


class Abandoned(Exception):
    """Another part of the run has failed."""


class Trial:
    def __init__(self, guarantee, cluster, brokers, s3, folder, *, seed, per_s, say, abandoned):
        self.guarantee = guarantee
        self.chance = random.Random(f"{seed} {guarantee}")
        self.audit = Audit(exactly_once=guarantee == "exactly-once")
        self.ledger = Ledger()
        self.exercised = self.ledger.proven
        self.growth = Growth()
        self.leaks = leaks.Leaks()
        self.struck = Counter()
        self.has_begun = False
        self.slowest_recovery_s = 0.0
        self.disk = folder / "disk"
        self._checkpoints = self.disk / "checkpoints"
        self._brokers, self._say, self._abandoned = brokers, say, abandoned
        self._sampled_at = self._read_s3_at = 0.0
        self._due_in_s3 = 0

        folder.mkdir()
        config = {"max.message.bytes": traffic.MAX_MESSAGE_BYTES}
        cluster.create_topic(guarantee, partitions=traffic.PARTITIONS, config=config)
        topic = cluster.create_topic(f"{guarantee}-input", partitions=traffic.PARTITIONS)
        with ExitStack() as stack:
            self.can_fill_disk = stack.enter_context(small_disk(self.disk))
            self.kinesis = stack.enter_context(KinesisServer(max_logged_calls=1))
            self.kinesis.create_stream("input", shards=2)
            self.kinesis.create_stream("replies")
            self.kinesis.create_stream("labels")
            self.s3 = stack.enter_context(QuietProxy(s3))
            self._lake = Lake(s3, s3.new_url(), self.ledger)
            audits = self.audit, self.ledger
            self._feed = traffic.Feed(self.kinesis, cluster, topic, *audits, seed, per_s)
            self._reader = traffic.Reader(cluster, guarantee, self.audit)
            stack.enter_context(closing(self._reader))
            endpoints = {
                "AWS_ENDPOINT_URL": self.kinesis.url,
                "AWS_ENDPOINT_URL_S3": self.s3.endpoint,
                "KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers,
            }
            chance = random.Random(self.chance.random())
            self.job = Deployment(
                guarantee, folder, self._checkpoints, self._lake.url, endpoints, chance
            )
            stack.enter_context(closing(self.job))
            self.close = stack.pop_all().close

    def play(self, duration_s):
        self.job.submit()
        self.wait_until(lambda: traffic.dead_letters(self._checkpoints), "a checkpoint of records")
        with faults.rescale(self):
            pass
        if not self.exercised["rescales"]:
            raise Violation("a rescale failed with no fault under way")
        self._look_for_leaks()
        self.has_begun = True
        ends_at = time.monotonic()
        for share, pack in faults.ACTS:
            ends_at += share * duration_s
            deck = self._deal(pack, share * duration_s)
            while time.monotonic() < ends_at:
                self._episode(deck, longest_hold_s=min(LONGEST_HOLD_S, duration_s / 20))
                if self._brokers.calm.acquire(blocking=False):
                    try:
                        self._look_for_leaks()
                    finally:
                        self._brokers.calm.release()
        self._conclude()

    def wait_until(self, condition, what, patience_s=PATIENCE_S):
        """Traffic flows and is audited meanwhile. A wait that outlasts our patience is a hang."""
        deadline = time.monotonic() + patience_s
        while not (value := condition()):
            if self._abandoned.wait(TICK_S):
                raise Abandoned
            if time.monotonic() > deadline:
                raise Violation(f"a hang: waited {patience_s} s for {what}")
            self._tick()
        return value

    def await_running(self):
        return self.wait_until(self.job.running_status, "the job to run")

    def hold(self, duration_s):
        ends_at = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() >= ends_at, "time to pass")

    def _tick(self):
        self._feed.put_what_is_due()
        self._reader.read_what_has_come()
        self.job.keep_up()
        if time.monotonic() > self._read_s3_at + READ_S3_EVERY_S:
            self._read_s3_at = time.monotonic()
            self._lake.read_what_has_come()
        if time.monotonic() > self._sampled_at + SAMPLE_EVERY_S:
            self._sampled_at = time.monotonic()
            self._sample()

    def _sample(self):
        self.growth.sample_directory("checkpoints", self._checkpoints)
        self.growth.sample_directory("the temporary folder", self.job.scratch)
        self.growth.note("staged in S3", time.monotonic(), files=len(self._lake.staged))
        for subject, process in self._subjects():
            self.growth.sample_process(subject, process)
        for step in self.job.running_status().get("steps", ()):
            if step["state"] and step["state"]["disk_bytes"] and step["state"]["cache_misses"]:
                self.exercised[f"statuses with state of {step['name']} on disk"] += 1

    def _subjects(self):
        for index, process in enumerate(self.job.processes()):
            yield f"{'worker' if index else 'coordinator'} {process.pid}", process

    def _deal(self, pack, act_s):
        """Shuffled, so that every fault has its turn before any has another."""
        left_out = [] if self.can_fill_disk else [faults.fill_the_disk]
        if act_s < 4 * faults.SILENCE_S:
            left_out += faults.OUTLAST_SILENCE
        pack = [fault for fault in pack if fault not in left_out]
        while True:
            yield from self.chance.sample(pack, len(pack))

    def _episode(self, deck, longest_hold_s):
        """Up to three faults, each striking while the others last or the job recovers from them."""
        with ExitStack() as lasting:
            for fault in dict.fromkeys(next(deck) for _ in range(self.chance.randint(1, 3))):
                lacks_a_worker = fault in faults.NEED_A_WORKER and not self.job.processes()[1:]
                if lacks_a_worker or fault in faults.NEED_A_FREE_JOB:
                    lasting.close()
                self._say(f"{self.guarantee}: {fault.__name__}")
                lasting.enter_context(fault(self))
                self.struck[fault.__name__] += 1
                self.hold(self.chance.uniform(0, longest_hold_s))
        self._await_output()
        self.hold(self.chance.uniform(0, longest_hold_s))

    def _await_output(self):
        began_at, records = time.monotonic(), self.audit.records
        self._await_progress(self.audit, records, "the output to move on")
        self.slowest_recovery_s = max(self.slowest_recovery_s, time.monotonic() - began_at)
        # The join and the files take a few seconds more, so S3 is held to the call before.
        self._await_s3(self._due_in_s3)
        self._due_in_s3 = records

    def _await_s3(self, records):
        self._await_progress(self.ledger, records, self.ledger)

    def _await_progress(self, audit, records, what):
        """Outages may leave a backlog of minutes. Only a job that stops clearing it hangs."""
        while (oldest := audit.oldest_awaited()) < records:
            self.wait_until(lambda oldest=oldest: audit.oldest_awaited() > oldest, what)

    def _look_for_leaks(self):
        """No fault lasts now, and none begins. What the last one left behind must go by itself."""
        self.await_running()
        self._await_output()
        deadline = time.monotonic() + RELEASE_S
        while True:
            usual = self._usually_held()
            excess = [line for held in usual.items() for line in self.leaks.excess(*held)]
            if not excess:
                break
            if time.monotonic() > deadline:
                raise Violation(f"a leak: {'; '.join(excess)}")
        for subject, counts in usual.items():
            self.leaks.note(subject, counts)

    def _usually_held(self):
        """By process and kind, the median over a while: calls in flight open and close things."""
        samples = defaultdict(list)
        ports = urlsplit(self.kinesis.url).port, self.s3.server_port
        ends_at = time.monotonic() + QUIET_S

        def sampled_enough():
            # A coordinator has descriptors for each worker, so it counts apart at each number.
            if workers := self.job.running_status().get("parallelism"):
                for subject, process in self._subjects():
                    counts = leaks.count(process, ports, self.job.scratch)
                    samples[f"{subject} at parallelism {workers}"] += filter(None, [counts])
            return time.monotonic() > ends_at

        self.wait_until(sampled_enough, "time to pass")
        return {
            subject: {kind: median_low(each[kind] for each in counts) for kind in counts[0]}
            for subject, counts in samples.items()
            if counts
        }

    def _conclude(self):
        # That is no wait for the job, and each step of a broker's fault has a timeout of its own.
        self.wait_until(self._brokers.over.is_set, "the brokers to heal", patience_s=math.inf)
        self._look_for_leaks()
        for what in MUST_BE_EXERCISED:  # Only a very short run has to wait for any.
            self.wait_until(partial(self.exercised.get, what), f"{what}: there were never any")
        self._feed.has_records = False
        self._await_output()
        self._await_s3(math.inf)
        self.wait_until(
            lambda: len(traffic.dead_letters(self._checkpoints)) >= len(self.audit.bad),
            "every dead letter",
        )
        self.await_running()
        if (run := self.job.stop()).code != 0:
            raise Violation(f"the last stop exited {run.code}:\n{run.stderr[-2000:]}")
        self.wait_until(self._reader.has_read_everything, "the end of the topic")
        self._lake.read_what_has_come()
        self.audit.close(traffic.dead_letters(self._checkpoints))
        growing = [str(trend) for trend in self.growth.trends() if trend.grows]
        if growing := [*growing, *self.leaks.growing_pools()]:
            raise Violation(f"something keeps growing: {'; '.join(growing)}")

    def figures(self):
        audit = self.audit
        yield (
            f"{audit.records} records: {audit.delivered} delivered, {len(audit.bad)} bad, "
            f"{audit.duplicates} duplicates"
        )
        yield ", ".join(f"{count} from {source}" for source, count in self._feed.put.items())
        yield f"{self.ledger.rows} rows in S3, each once"
        yield ", ".join(f"{self.exercised[what]} {what}" for what in MUST_BE_EXERCISED)
        yield f"{self.job.submits} submits, {self.job.refused_starts} refused during an outage"
        yield f"the slowest recovery took {self.slowest_recovery_s:.0f} s"
        yield from (f"{count} times {fault}" for fault, count in self.struck.most_common())
        if not self.can_fill_disk:
            yield "fill_the_disk was left out, since this user cannot mount a tmpfs"
        yield from map(str, self.growth.trends())
        yield from self.leaks.figures()
