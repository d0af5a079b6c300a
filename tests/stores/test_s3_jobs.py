"""Jobs and commands whose directory is in S3."""

import contextlib
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamlet import InvalidJob, JobFailed
from streamlet_s3 import S3Store
from tests.servers.common import running
from tests.state.support import count, submit
from tests.stores.counting import BAD_NUMBER, Numbers, QuickStore, count_on
from tests.stores.proxy import DROP, FREEZE, Fault
from tests.support.processes import ROOT
from tests.support.waiting import wait_until

JOB = """
    from tests.stores.counting import Numbers, counting_job
    job = counting_job(Numbers())
"""


class PatientStore(QuickStore):
    silence_s = 120.0


def has_dead_letters(server, url):
    """They are published once a checkpoint past the bad number has completed."""
    return any(name.startswith("dead-letters/") for name in server.objects(url))


def lasting_objects(server, url):
    return {name: tag for name, tag in server.objects(url).items() if not name.startswith("runs/")}


@contextlib.contextmanager
def endless_job(server, url, log):
    with running([sys.executable, "-m", "tests.stores.counting", url], log, cwd=ROOT) as process:

        def is_under_way():
            assert process.poll() is None, log.read_text()
            return has_dead_letters(server, url)

        wait_until(is_under_way, "the job's checkpoints")
        yield process


@pytest.mark.parametrize("server", ["moto", "seaweedfs"])
def test_a_job_resumes_with_its_state_and_keeps_few_checkpoints(request, new_url, server):
    server = request.getfixturevalue(server)
    url = new_url(server)

    assert count_on(url, Numbers(5)) == [1, 2, 4, 5]
    assert count_on(url, Numbers(30), require_checkpoint=True) == list(range(6, 36))
    assert sum(name.endswith("manifest.json") for name in server.objects(url)) <= 4


def test_layers_of_spilled_state_and_their_merges_outlast_errors(proxy, new_url, in_tmp_path):
    url = new_url(proxy)
    options = {"state": int, "running": {"checkpoints": PatientStore(url), "state_memory": "9KiB"}}
    submit(range(300), count, **options)
    proxy.faults = [Fault("PUT .*merged", DROP), Fault("GET .*n-0.state", (503, "SlowDown"))]
    for turn in range(2, 40):
        assert submit(range(150), count, **options) == [turn] * 150
        if not any(fault.times for fault in proxy.faults) and turn > 5:
            break
    assert submit([299], count, **options) == [2] and turn < 39


def test_throttling_and_server_errors_are_warnings(proxy, new_url, caplog):
    url = new_url(proxy)
    proxy.faults = [
        Fault("GET .*head.json", (503, "SlowDown")),
        Fault("PUT .*probes/", (500, "InternalError")),
        Fault("PUT .*manifest.json", (503, "SlowDown"), times=2),
        Fault("PUT .*checkpoints/(?!.*manifest)", DROP),
        Fault("PUT .*dead-letters/", (502, "BadGateway")),
        Fault("PUT .*status.json", (503, "SlowDown")),
    ]

    assert count_on(PatientStore(url), Numbers(5), max_restarts=0) == [1, 2, 4, 5]

    assert [fault for fault in proxy.faults if fault.times] == []
    assert any(r.levelname == "WARNING" and "SlowDown" in r.getMessage() for r in caplog.records)
    assert has_dead_letters(proxy.behind, url)
    assert count_on(url, Numbers(1)) == [6]


@pytest.mark.parametrize("answer", [DROP, (500, "InternalError"), (412, "PreconditionFailed")])
def test_a_head_that_landed_without_an_answer_is_read_back(proxy, new_url, answer):
    url = new_url(proxy)
    proxy.faults = [Fault("PUT .*head.json", answer, times=1000, lands=True)]

    assert count_on(PatientStore(url), Numbers(5), max_restarts=0) == [1, 2, 4, 5]

    proxy.faults = []
    assert count_on(PatientStore(url), Numbers(1)) == [6]


def test_a_store_that_stays_down_fails_the_checkpoint_and_loses_nothing(proxy, new_url):
    url = new_url(proxy)
    count_on(url, Numbers(4))
    proxy.faults = [Fault("PUT .*manifest.json", (503, "SlowDown"), times=1000)]

    with pytest.raises(JobFailed, match="SlowDown"):
        count_on(QuickStore(url), Numbers(2), checkpoint_timeout=2, max_restarts=0)

    proxy.faults = []
    assert count_on(QuickStore(url), Numbers(2)) == [5, 6]


def test_a_job_does_not_start_on_a_server_that_ignores_conditions(moto, proxy, new_url):
    url = new_url(proxy)
    proxy.stripped_headers = {"if-match", "if-none-match"}

    with pytest.raises((InvalidJob, JobFailed), match="conditional writes"):
        count_on(url, Numbers(1))
    assert moto.objects(url) == {}


def test_a_replacement_takes_over_from_a_dead_job_but_not_a_live_one(seaweedfs, new_url, tmp_path):
    url = new_url(seaweedfs)
    with endless_job(seaweedfs, url, tmp_path / "log") as first:
        with pytest.raises(JobFailed, match="running"):
            count_on(PatientStore(url), Numbers(1))
        assert first.poll() is None

    [number] = count_on(QuickStore(url), Numbers(1), require_checkpoint=True)
    assert number > BAD_NUMBER


def test_a_paused_job_that_wakes_can_neither_publish_nor_delete(seaweedfs, new_url, tmp_path):
    url = new_url(seaweedfs)
    with endless_job(seaweedfs, url, tmp_path / "log") as paused:
        paused.send_signal(signal.SIGSTOP)
        last = count_on(QuickStore(url), Numbers(30))[-1]
        before = lasting_objects(seaweedfs, url)

        paused.send_signal(signal.SIGCONT)
        assert paused.wait(60) == 1

    assert "another run has taken over" in (tmp_path / "log").read_text()
    assert before.items() <= seaweedfs.objects(url).items()
    assert count_on(url, Numbers(1)) == [last + 1]


@pytest.mark.parametrize("held", ["PUT .*head.json", "GET .*prefix=.*checkpoints%2F&"])
def test_publishing_or_sweeping_that_goes_on_after_a_takeover_harms_nothing(
    moto, proxy, new_url, held
):
    url, source = new_url(proxy), Numbers()
    with ThreadPoolExecutor(1) as thread:
        stale = thread.submit(count_on, QuickStore(url), source)
        try:
            wait_until(lambda: has_dead_letters(moto, url), "the job's checkpoints")
            proxy.faults = [Fault(held, FREEZE)]
            wait_until(lambda: not proxy.flowing.is_set(), "the request to be held")
            new_url(moto)
            last = count_on(QuickStore(url), Numbers(30))[-1]
            before = lasting_objects(moto, url)
        finally:
            proxy.flowing.set()
            source.enough.set()

    assert "another run has taken over" in str(stale.exception())
    assert before.items() <= moto.objects(url).items()
    assert count_on(url, Numbers(1)) == [last + 1]


def test_of_eight_jobs_that_race_for_one_prefix_one_wins(seaweedfs, new_url):
    url = new_url(seaweedfs)
    sources = [Numbers() for _ in range(8)]

    with ThreadPoolExecutor(8) as threads:
        jobs = [threads.submit(count_on, PatientStore(url), source) for source in sources]
        try:
            wait_until(lambda: sum(job.done() for job in jobs) >= 7, "seven to give up", 100)
            wait_until(lambda: has_dead_letters(seaweedfs, url), "the winner's checkpoint")
        finally:
            for source in sources:
                source.enough.set()

    [seen] = [job.result() for job in jobs if not isinstance(job.exception(), JobFailed)]
    assert sum(source.opened for source in sources) == 1
    assert count_on(url, Numbers(1)) == [max(*seen, BAD_NUMBER) + 1]


def test_every_command_takes_an_s3_url(moto, new_url, streamlet, tmp_path):
    url, saved, moved = (new_url(moto) for _ in range(3))
    job = streamlet.write(JOB)
    streamlet.run("init", job, "--checkpoints", url)
    options = ["--checkpoint-interval", "50ms", "--on-bad-record", "dead-letter"]
    submitted = streamlet.start(
        "submit", job, "--checkpoints", url, "--require-checkpoint", *options
    )
    submitted.wait_until(lambda: has_dead_letters(moto, url), "a dead letter")

    assert "running" in streamlet.run("status", url).stdout
    streamlet.run("savepoint", url, saved)
    streamlet.run("stop", url)
    submitted.wait(0)
    assert "count" in json.dumps(json.loads(streamlet.run("inspect", url, "--json").stdout))
    assert [letter["payload"] for letter in streamlet.dead_letters(url)] == ["bad"]

    [after_savepoint] = count_on(tmp_path / "local", Numbers(1), from_savepoint=saved)
    assert after_savepoint > BAD_NUMBER
    streamlet.run("savepoint", "local", "saved-here")
    assert count_on(moved, Numbers(1), from_savepoint=tmp_path / "saved-here") == [
        after_savepoint + 1
    ]

    head = S3Store(url).read_head()
    streamlet.run("rewind", url, "--source", "numbers", "--to", "2024-01-01T00:00:00Z")
    assert S3Store(url).read_head() != head


def test_a_missing_bucket_ends_a_command_with_the_fix_and_no_traceback(moto, new_url, streamlet):
    new_url(moto)
    job = streamlet.write(JOB)

    for command in (["submit", job, "--checkpoints"], ["status"]):
        failed = streamlet.run(*command, "s3://misspelt/job", code=1)
        assert 'no S3 bucket "misspelt": create it' in failed.stderr
        assert "Traceback" not in failed.stderr


@pytest.mark.parametrize("answer", [(403, "AccessDenied"), (404, "NoSuchBucket")], ids=str)
def test_one_refusal_does_not_stop_a_job_that_was_working(moto, proxy, new_url, answer):
    url, source, fault = new_url(proxy), Numbers(), Fault("PUT .*manifest.json", answer)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(count_on, PatientStore(url), source, max_restarts=0)
        try:
            wait_until(lambda: has_dead_letters(moto, url), "the job's checkpoints")
            proxy.faults = [fault]
            wait_until(lambda: not fault.times, "the refusal")
        finally:
            source.enough.set()

    assert count_on(url, Numbers(1)) == [max(*job.result(), BAD_NUMBER) + 1]
