"""A job moves from a wheel of the first release to today's code, and back, as the manual says."""

import json
import random
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer

from tests.servers.common import require
from tests.support.directories import letters, newest_checkpoint
from tests.support.processes import ROOT
from tests.support.scale import scaled

pytestmark = pytest.mark.skipif(scaled(True, soak=False), reason="make soak: it needs the history")

FIRST_RELEASE = "804f36a"
JOB = Path(__file__).with_name("upgraded_job.py")
SHOPS, PARTITIONS = 20, 3
BATCH_S = 250
"""No multiple of a window, so that every batch leaves some open."""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables with which the command is the first release's. Its libraries are today's."""
    require("git")
    folder = tmp_path_factory.mktemp("release")

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    run("git", "clone", "--quiet", "--no-checkout", ROOT, "source")
    run("git", "-C", "source", "checkout", "--quiet", FIRST_RELEASE)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source")
    wheel = "streamlet-0.1.0-py3-none-any.whl"
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", "lib", wheel)
    return {"PYTHONPATH": str(folder / "lib")}


def right_output(sales):
    """What the job must write for these sales, by a batch calculation."""
    lines, sums, by_shop = [], Counter(), defaultdict(list)
    for sale in sales:
        by_shop[sale["shop"]].append((sale["second"], sale["cents"]))
    for shop, own in by_shop.items():
        total, session, previous = 0, None, None
        for count, (second, cents) in enumerate(own, 1):
            total += cents
            lines += [f"total {shop} {count} {total}", f"timer {shop} {second + 100}"]
            session = session if previous and second - previous < 30 else second
            previous, minute = second, second // 60 * 60
            sums[f"session {shop} {session}"] += cents
            sums[f"tumbling {shop} {minute}"] += cents
            for start in (minute - 120, minute - 60, minute):
                sums[f"sliding {shop} {start}"] += cents
    return Counter([*lines, *(f"{window} {cents}" for window, cents in sums.items())])


class Shops:
    """The job's input and output, over its runs."""

    def __init__(self, broker, streamlet):
        self._broker, self._streamlet = broker, streamlet
        self._topic = broker.create_topic(partitions=PARTITIONS)
        self._lines = broker.create_topic(f"{self._topic}-lines")
        self._chance = random.Random(1)
        self._second = 1000
        self.sales, self.bad = [], []

    def sell(self):
        """Times are multiples of 4, so no gap is exactly a session's."""
        producer = Producer(self._broker.client_config())
        for second in range(self._second, self._second + BATCH_S):
            for shop in self._chance.sample(range(SHOPS), 4) if second % 4 == 0 else ():
                sale = {"shop": f"s{shop}", "second": second, "cents": self._chance.randrange(999)}
                self.sales.append(sale)
                producer.produce(self._topic, json.dumps(sale), partition=shop % PARTITIONS)
        self._second += BATCH_S
        self.bad.append(f"not JSON {self._second}")
        producer.produce(self._topic, self.bad[-1], partition=0)  # So its letters have an order.
        assert producer.flush(60) == 0

    def submit(self, directory, *flags, stop_at="never", held="none", env=None):
        usual = "--checkpoint-interval", "500ms", "--on-bad-record", "dead-letter"
        env = {"KAFKA_BOOTSTRAP_SERVERS": self._broker.bootstrap_servers, **(env or {})}
        arguments = "--checkpoints", directory, *usual, *flags, "--", self._topic, stop_at, held
        return self._streamlet.start("submit", JOB, *arguments, env=env)

    def plan(self, directory):
        env = {"KAFKA_BOOTSTRAP_SERVERS": self._broker.bootstrap_servers}
        arguments = "--checkpoints", directory, "--", self._topic, "never", "none"
        return self._streamlet.run("plan", JOB, *arguments, env=env).stdout

    def await_totals(self, run):
        def has_all():
            return sum(line.startswith("total") for line in self.in_kafka()) == len(self.sales)

        run.wait_until(has_all, "a total for each sale", timeout_s=120)

    def in_kafka(self, isolation="read_committed"):
        return Counter(each.value().decode() for each in self._broker.read(self._lines, isolation))

    def in_files(self):
        files = Path("output").glob("part-*")
        return Counter(line for file in files for line in file.read_text().splitlines())

    def has_open_transaction(self):
        ends = self._broker.end_offsets
        return ends(self._lines, "read_committed") != ends(self._lines)


@pytest.fixture
def shops(broker, streamlet, in_tmp_path):
    return Shops(broker, streamlet)


def format_of(directory):
    return json.loads(Path(directory, "head.json").read_bytes())["format"]


def contents(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def kill_every_process(run):
    coordinator = psutil.Process(run.process.pid)
    coordinator.suspend()  # Or it would see its workers die.
    for worker in coordinator.children():
        worker.kill()
    run.kill()


@pytest.mark.parametrize("held", ["prepare", "commit"])
def test_a_job_killed_inside_a_transaction_resumes_on_todays_code(release, shops, held):
    """Held before `prepare`, its output must be aborted. Before `commit`, it must be written."""
    shops.sell()
    run = shops.submit("state", "--parallelism", 2, held=held, env=release)
    shops.await_totals(run)
    Path("hold").touch()
    shops.sell()
    run.wait_until(Path("held").exists, f"worker 1 to reach {held}")
    run.wait_until(shops.has_open_transaction, "the broker to have its records")
    kill_every_process(run)

    assert shops.has_open_transaction()
    assert shops.in_kafka("read_uncommitted") - shops.in_kafka()
    assert format_of("state") == 1
    checkpoint = newest_checkpoint("state")
    for step in ("total", "tumbling", "sliding", "session"):
        assert checkpoint["steps"][step]["groups"]
    if held == "commit":
        assert not checkpoint["committed"] and "1" in checkpoint["steps"]["to-kafka"]["prepared"]

    shops.sell()
    flags = "--parallelism", 3, "--state-memory", "4KiB", "--require-checkpoint"
    shops.submit("state", *flags, "--max-restarts", 0, stop_at="latest").wait(0)
    assert format_of("state") == 2
    assert not shops.has_open_transaction()
    assert shops.in_kafka() == shops.in_files() == right_output(shops.sales)
    assert [letter["payload"] for letter in letters("state")] == shops.bad


def test_the_way_back_is_a_savepoint_of_the_first_release(release, shops, streamlet):
    shops.sell()
    run = shops.submit("state", env=release)
    shops.await_totals(run)
    assert json.loads(streamlet.run("status", "state", "--json").stdout)["phase"] == "running"
    assert "cannot rescale" in streamlet.run("rescale", "state", "--parallelism", 2, code=1).stderr
    streamlet.run("stop", "state")
    run.wait(0)
    streamlet.run("savepoint", "state", "way-back", env=release)
    streamlet.run("savepoint", "state", "too-new")
    assert shops.plan("state").count("is kept") == 5
    assert (format_of("state"), format_of("way-back"), format_of("too-new")) == (1, 1, 2)
    before_the_upgrade = shops.in_kafka()

    shops.sell()
    run = shops.submit("state")
    shops.await_totals(run)
    run.signal(signal.SIGTERM).wait(0)
    since_the_upgrade = shops.in_kafka() - before_the_upgrade

    upgraded = contents("state")
    refusal = "has format version 2, and this release reads up to 1"
    assert refusal in shops.submit("state", env=release).wait(1).stderr
    assert refusal in shops.submit("other", "--from", "too-new", env=release).wait(1).stderr
    assert contents("state") == upgraded

    shops.sell()
    shops.submit("back", "--from", "way-back", stop_at="latest", env=release).wait(0)
    assert shops.in_kafka() == shops.in_files() == right_output(shops.sales) + since_the_upgrade
    assert [letter["payload"] for letter in letters("back")] == shops.bad[1:]
