"""A short chaos run, and proof that its audit notices each broken promise."""

import subprocess
import sys

import psutil
import pytest

from tests.chaos import leaks
from tests.chaos.audit import Audit, Ledger, Violation
from tests.chaos.growth import Growth
from tests.chaos.lake import Lake
from tests.servers.common import require
from tests.support.processes import ROOT
from tests.support.scale import scaled
from tests.support.waiting import wait_until

SOUND = [(0, "a", 1), (1, "b", 1), (3, "a", 2)]
LETTERS = [(2, "in")]


@pytest.mark.timeout(900)
def test_the_guarantees_hold_through_a_short_run():
    require("java", "mvn")
    # With this seed each job rescales to one worker, and then has a kill. The rate saves CPU too.
    options = ["--minutes", str(scaled(0.15, soak=5)), "--seed", "65", "--rate", "80"]
    options += scaled(["--guarantee", "exactly-once"], soak=[])
    command = [sys.executable, "-m", "tests.chaos", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "times freeze_a_broker" in done.stdout
    for guarantee in scaled(["exactly-once"], soak=["at-least-once", "exactly-once"]):
        assert f"{guarantee}: kill_" in done.stdout
        assert f"{guarantee}: passed" in done.stdout


def audited(output, letters, *, exactly_once):
    audit = Audit(exactly_once=exactly_once)
    for record in SOUND:
        audit.expect_output(*record)
    audit.expect_letter(*LETTERS[0])
    for record in output:
        audit.see_output(*record)
    audit.close(letters)
    return audit


def test_a_duplicate_passes_only_at_least_once():
    assert audited(SOUND * 2, LETTERS, exactly_once=False).duplicates == 3
    with pytest.raises(Violation, match="record 0 was written twice"):
        audited(SOUND * 2, LETTERS, exactly_once=True)


@pytest.mark.parametrize(
    ("output", "letters", "complaint"),
    [
        (SOUND[:2], LETTERS, "record 3 was lost"),
        (SOUND[::-1], LETTERS, "overtaken by record 3"),
        ([*SOUND[:2], (3, "a", 3)], LETTERS, r"record 3 came out as \('a', 3\)"),
        ([*SOUND, (2, "a", 3)], LETTERS, "not as no output"),
        (SOUND, [], "dead letters were lost"),
        (SOUND, LETTERS * 2, "dead letters are repeated"),
    ],
)
def test_the_audit_notices(output, letters, complaint):
    with pytest.raises(Violation, match=complaint):
        audited(output, letters, exactly_once=False)


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("b", b'["record", 0, "old"]', r"b has \('record', 0, 'old'\), which is wrong or written"),
        ("b", b'["record", 1, "old"]', r"awaited: \[\('record', 1, 'new'\)\]"),
        ("a", b'["record", 1, "new"]', "a was published again, with other rows"),
    ],
)
def test_the_audit_of_s3_notices(name, data, complaint):
    ledger = Ledger()
    ledger.expect(("record", 0, "old"), 0, "look-ups")
    ledger.expect(("record", 1, "new"), 1, "changes")
    lake = Lake(None, "s3://unused", ledger)
    for _ in range(2):
        lake.see_file("a", b'["record", 0, "old"]')
    assert ledger.proven == {"look-ups": 1, "files in S3": 1}
    assert ledger.oldest_awaited() == 1
    with pytest.raises(Violation, match=complaint):
        lake.see_file(name, data)


def test_a_leak_is_told_from_a_backlog():
    growth = Growth()
    for second in range(0, 600, 5):
        growth.note("leaking", second, MiB=80 + second / 20)
        growth.note("catching up", second, MiB=200 if second % 60 < 30 else 80)
    assert [trend.subject for trend in growth.trends() if trend.grows] == ["leaking"]


def test_one_more_kafka_client_or_descriptor_is_a_leak():
    holder = """if True:
        import os, sys
        from confluent_kafka import Producer
        kept = []
        for line in sys.stdin:
            kept.append(Producer({"log_level": 0}) if line == "client\\n" else open(os.devnull))
            print(flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as process:

        def counted():
            counts = leaks.count(psutil.Process(process.pid), aws_ports=(), scratch=None)
            return counts and counts["threads"] == 1 and counts

        def held_after(line):
            process.stdin.write(line)
            process.stdout.readline()
            return wait_until(counted, "librdkafka's threads to name themselves")

        found = leaks.Leaks()
        found.note("it", first := held_after(b"client\n"))
        assert found.excess("it", held_after(b"client\n")) == [
            "it had 1 Kafka clients, and now has 2"
        ]
        assert found.excess("it", held_after(b"file\n"))[1:] == [
            f"it had {first['descriptors']} descriptors, and now has {first['descriptors'] + 1}"
        ]


def test_a_pool_that_levels_off_is_told_from_one_that_leaks():
    found = leaks.Leaks()
    for moment in range(12):
        found.note("leaking", dict.fromkeys(leaks.POOLED, 5) | {"threads": 5 + moment // 3})
        found.note("filling", dict.fromkeys(leaks.POOLED, min(5 + moment, 9)))
    assert list(found.growing_pools()) == ["leaking went through [5, 6, 7, 8] threads"]
