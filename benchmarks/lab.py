"""The servers, the inputs, and one measured run of a contender."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks import clicks, topics
from benchmarks.environments import command_for
from benchmarks.kinesis.measured import environment
from streamlet_kinesis._sandbox import KinesisServer
from tests.servers.kafka import KafkaBroker

OUTPUT_PARTITIONS = 8
RUN_TIMEOUT_S = 1800
WAITING_S = 0.5
BROKER_SETTINGS = {"log.segment.delete.delay.ms": 0}
"""A checked output leaves the disk at once."""


@dataclass(frozen=True)
class Entry:
    """One contender on one job."""

    contender: str
    system: str = "kinesis"
    options: tuple[str, ...] = ()
    workers: int = 1
    page_records: int = 10_000
    share: float = 1.0
    """How much of the full number of records it reads."""
    checkpoint_interval: str = "10s"
    flags: tuple[str, ...] = ()
    """More of `streamlet submit`'s."""

    @property
    def job(self):
        """The option that decides what the output is, if any does."""
        return next((o for o in self.options if o in (*clicks.EVERY_S, "no-window")), None)

    @property
    def finishes(self):
        """A contender that cannot end is measured until its output is whole."""
        is_loop = self.contender in ("plain", "tuned")
        return self.contender != "quix" and not (is_loop and self.system == "kafka")


@dataclass
class Result:
    records: int
    cpu_s: float
    wall_s: float
    peak_mib: float
    waiting_cores: float = 0.0
    """What a contender that cannot end goes on using, once its output is whole."""


class Running:
    """A contender's process tree."""

    def __init__(self, process, log):
        self.process, self.log = process, log
        self.started_at = time.monotonic()
        self.peak_mib = 0.0

    def tree(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_s(self):
        """With that of children already waited for. It works until the process is waited for."""
        return sum(sum(process.cpu_times()[:4]) for process in self.tree())

    def has_exited(self):
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def watch(self, until, every_s=0.1):
        while not until():
            if (self.has_exited() and not until()) or self.age_s() > RUN_TIMEOUT_S:
                sys.exit(f"a contender failed or hung:\n{self.log.read_text()[-3000:]}")
            with contextlib.suppress(psutil.Error):
                size_bytes = sum(process.memory_info().rss for process in self.tree())
                self.peak_mib = max(self.peak_mib, size_bytes / 2**20)
            time.sleep(every_s)

    def age_s(self):
        return time.monotonic() - self.started_at


class Lab:
    """The Kinesis stand-in runs in this process and Kafka in its own, so neither is counted."""

    def __init__(self, stack, records):
        self.records = records
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.kafka = stack.enter_context(KafkaBroker(folder, settings=BROKER_SETTINGS))
        self.kinesis = stack.enter_context(KinesisServer(max_stored_bytes=8 * 2**30))
        self._pool = stack.enter_context(ProcessPoolExecutor(mp_context=get_context("spawn")))
        self.input = cache(self._load)
        self.expected = cache(self._expect)

    def _load(self, system, count):
        name = f"clicks-{count}"
        if system == "kinesis":
            self.kinesis.create_stream(name, shards=clicks.SHARDS)
            for number, shard in enumerate(self.kinesis.open_shards(name)):
                payloads = [payload for _, payload in clicks.records(count, number)]
                self.kinesis.put(name, payloads, shard=shard, key="user-000000")
        else:
            self.kafka.create_topic(name, partitions=clicks.SHARDS)
            fill = partial(topics.fill, self.kafka.bootstrap_servers, name, count)
            list(self._pool.map(fill, range(clicks.SHARDS)))
        return name

    def _expect(self, job, count):
        return sum(self._pool.map(partial(clicks.due, job, count), range(clicks.SHARDS)), Counter())

    def _found(self, job, topic):
        digest = partial(topics.digest, self.kafka.bootstrap_servers, topic, job)
        return sum(self._pool.map(digest, range(OUTPUT_PARTITIONS)), Counter())

    def written(self, topic):
        return sum(self.kafka.end_offsets(topic))

    @contextlib.contextmanager
    def running(self, entry, source):
        """Yield the contender and its output topic."""
        self.kinesis.settings.page_records = entry.page_records
        # A contender may stamp its output with event times that are past the usual retention.
        topic = self.kafka.create_topic(partitions=OUTPUT_PARTITIONS, config={"retention.ms": "-1"})
        command = command_for(entry.contender)
        if entry.contender == "streamlet":
            command[1:1] = ["-m", "streamlet", "submit"]
            command += ["--parallelism", str(entry.workers), "--max-restarts", "0"]
            command += ["--checkpoint-interval", entry.checkpoint_interval, *entry.flags, "--"]
        command += [entry.system, source, topic, *entry.options]
        variables = environment(self.kinesis.url)
        variables["KAFKA_BOOTSTRAP_SERVERS"] = self.kafka.bootstrap_servers
        before = set(self.kafka.admin.list_topics().topics) - {topic}
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
            process = psutil.Popen(
                command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            running = Running(process, Path(log.name))
            try:
                yield running, topic
            finally:
                for member in running.tree():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()
        made = set(self.kafka.admin.list_topics().topics) - before
        for done in self.kafka.admin.delete_topics([t for t in made if t[:2] != "__"]).values():
            done.result()

    def measure(self, entry):
        count = round(self.records * entry.share)
        source = self.input(entry.system, count)
        expected = self.expected(entry.job, count)
        with self.running(entry, source) as (running, topic):
            if entry.finishes:
                running.watch(running.has_exited)
                if running.has_exited().si_status:
                    sys.exit(f"{entry} failed:\n{running.log.read_text()[-3000:]}")
            else:
                running.watch(lambda: self.written(topic) >= expected["records"], every_s=0.25)
            result = Result(count, running.cpu_s(), running.age_s(), running.peak_mib)
            if not entry.finishes:
                time.sleep(WAITING_S)
                result.waiting_cores = (running.cpu_s() - result.cpu_s) / WAITING_S
            if (found := self._found(entry.job, topic)) != expected:
                log = running.log.read_text()[-3000:]
                sys.exit(f"{entry} wrote {dict(found)}, where {dict(expected)} is due\n{log}")
        return result
