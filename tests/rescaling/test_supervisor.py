"""A rescale inside one submit, and all that can come between its two attempts."""

import pytest

from streamlet import JobFailed
from streamlet._store.checkpoints import read_manifest, verify
from streamlet._store.status import DRAIN, SAVEPOINT
from tests.rescaling.virtual import Counting

STEADY = [(20, 0.8)]


def running(workers=1, **settings):
    job = Counting(STEADY, **settings).submit(workers)
    job.wait(3)
    return job


def old_workers_have_ended(job):
    job.wait_until(lambda: not job.cluster.hosts)


@pytest.mark.parametrize("transactional", [False, True])
def test_nothing_is_lost_or_written_twice_and_no_restart_is_counted(transactional):
    job = Counting(STEADY, transactional=transactional).submit(max_restarts=0)
    for workers in (3, 2, 5, 1):
        job.wait(2)
        assert job.rescale(workers) == ""
        assert len(job.cluster.workers) == job.status.parallelism == workers
    job.assert_exact()

    status = job.status
    assert job.moves == [(1, 3), (3, 2), (2, 5), (5, 1)]
    assert (status.rescales_done, status.rescales_failed, status.restarts) == (4, 0, 0)
    assert status.incidents == []
    assert status.steps[0].counts.records_in == len(job.traffic.arrivals)
    assert all(0 < move.duration_s < 2 for move in status.rescales)


def test_requests_that_come_together_are_served_in_turn():
    job = running()
    requests = [job.ask_for(2), job.ask_for(4)]
    assert [job.answer(request) for request in requests] == ["", ""]
    assert job.moves == [(1, 2), (2, 4)]


def test_the_present_number_and_a_wrong_one_change_nothing():
    job = Counting(STEADY).submit(2, most=4)
    job.wait(3)
    workers = job.cluster.workers
    job.ask("rescale-many-1")
    assert job.rescale(2) == ""
    assert "within --parallelism 2..4, and 5 is outside" in job.rescale(5)
    assert (job.cluster.workers, job.moves) == (workers, [])


def test_workers_that_cannot_start_give_way_to_the_old_number(caplog):
    job = Counting(STEADY).submit(2, max_restarts=0)
    job.results.most_workers = 2
    job.wait(3)
    assert "too many connections" in job.rescale(3)
    job.assert_exact()

    status = job.status
    assert (status.parallelism, status.restarts, status.rescales_failed) == (2, 0, 1)
    assert "too many connections" in status.rescales[0].error
    assert 'cannot rescale to 3 workers: sink "out" failed' in caplog.text
    assert "going back to 2 workers" in caplog.text


def test_a_run_that_was_replaced_meanwhile_does_not_blame_the_rescale(caplog):
    job = running()
    job.results.most_workers = 1
    job.ask_for(2)
    old_workers_have_ended(job)
    job.wait_until(lambda: job.cluster.hosts)
    job.cluster.hosts[1].free_at = job.clock.now + 10
    job.store.heartbeat_s = 60  # Its heart stops, and so it looks dead and hears of no successor.
    job.wait(2)
    job.store.heartbeat_s, job.store.silence_s = 0.5, 2
    replaced = job.outcome
    job.submit().wait(15)
    assert "another run" in str(replaced.exception(0))
    assert "cannot rescale" not in caplog.text
    job.assert_exact()


def test_a_failure_after_the_new_workers_have_started_is_a_restart_at_their_number():
    job = running(transactional=True)
    job.rescale(2)
    job.cluster.hosts[1].halt()
    job.assert_exact()
    assert (job.status.parallelism, job.status.restarts, job.status.rescales_failed) == (2, 1, 0)


def test_a_job_that_keeps_restarting_can_be_rescaled():
    job = running(3, transactional=True)
    job.results.most_workers = 2
    job.cluster.hosts[2].halt()
    job.wait_until(lambda: not job.cluster.hosts)
    assert job.rescale(2) == ""
    job.assert_exact()


def test_a_rescale_waits_for_a_sink_that_is_down():
    job = running()
    job.results.is_down = True
    job.wait(2)
    request = job.ask_for(2)
    job.wait(30)
    assert (job.status.parallelism, job.status.rescales[0].duration_s) == (1, None)
    job.results.is_down = False
    assert job.answer(request) == ""
    job.assert_exact()


def through_a_rescale():
    """The same job again and again, each time a little further into a rescale from 2 to 3."""
    for turns in range(0, 1000, 3):
        job = Counting([(4, 0.5)], splits=3, transactional=True).submit(2)
        job.store.silence_s = 2
        job.wait(2)
        job.ask_for(3)
        job.wait_until(lambda: job.supervisor._submit.rescale)  # noqa: B023
        job.wait(turns * 0.005)
        if job.supervisor._rescaler._done:
            assert turns > 15
            return
        yield job


def test_a_crash_at_any_point_resumes():
    for job in through_a_rescale():
        job.crash()
        job.submit(2).wait(4)
        job.assert_exact()


def test_a_stop_at_any_point_is_clean():
    for job in through_a_rescale():
        job.stop()
        assert job.status.phase == "stopped"
        assert job.status.rescales[0].duration_s is not None
        assert job.results.records == job.results.committed()
        job.submit().wait(1)
        job.assert_exact()


def test_a_savepoint_at_any_point_is_served_and_kept():
    for job in through_a_rescale():
        request = job.ask(f"{SAVEPOINT}1")
        job.wait(3)
        file = job.status.savepoints[request]
        assert [job.rescale(workers) for workers in (1, 2)] == ["", ""]
        verify(job.store, read_manifest(job.store, file))
        job.assert_exact()


def test_a_stop_between_the_attempts_does_not_wait_for_the_new_workers():
    job = running()
    job.ask_for(2)
    old_workers_have_ended(job)
    job.wait_until(lambda: job.cluster.hosts)
    job.cluster.hosts[1].halt()
    job.stop()
    assert job.status.phase == "stopped"


@pytest.mark.parametrize("ending", ["fall back", "stop"])
def test_no_timer_fires_until_all_of_the_new_workers_have_started(ending):
    job = Counting(STEADY, key=lambda n: n)
    job.answer_after_s = 2
    job.submit().wait(3)
    request = job.ask_for(2)
    old_workers_have_ended(job)
    job.wait_until(lambda: job.cluster.hosts)
    job.cluster.hosts[1].free_at = job.clock.now + 5
    job.wait(4)
    if ending == "stop":
        job.stop()
        job.submit()
    else:
        job.results.most_workers = 1
        assert "too many connections" in job.answer(request)
    job.wait(25)
    job.assert_exact()


@pytest.mark.parametrize("is_checkpointing", [True, False])
def test_a_drain_during_a_rescale_still_drains(is_checkpointing):
    job = running()
    job.results.is_down = is_checkpointing
    job.wait(2)
    job.ask_for(2)
    if is_checkpointing:
        job.wait(2)
    else:
        old_workers_have_ended(job)
        job.wait_until(lambda: job.cluster.hosts)
        job.cluster.hosts[1].free_at = job.clock.now + 40  # Longer than a stop may take.
    job.ask(DRAIN)
    job.wait(2)
    job.results.is_down = False
    job.wait(60)
    assert (job.status.phase, job.status.drained) == ("stopped", True)


def test_a_drain_that_times_out_just_after_the_checkpoint_of_a_rescale_fails():
    job = Counting(STEADY).submit(stop_timeout_s=5)
    job.wait(3)
    job.traffic.checkpointed = lambda _: job.clock.run(deadline=job.clock.now + 8)
    job.results.is_down = True
    job.wait(2)
    job.ask_for(2)
    job.wait(2)
    job.ask(DRAIN)
    job.wait(1)
    job.results.is_down = False
    with pytest.raises(JobFailed, match="stopped without a last checkpoint"):
        job.wait(60)


@pytest.mark.parametrize(("most", "expected"), [(8, 4), (3, 3), (None, 1)])
def test_only_a_job_with_a_range_resumes_with_the_workers_that_it_had(most, expected):
    job = running(4)
    job.stop()
    job.submit(1, most).wait(3)
    assert (job.status.parallelism, len(job.cluster.workers), job.moves) == (expected, expected, [])


@pytest.mark.parametrize("end", [Counting.crash, Counting.stop])
def test_a_job_does_not_resume_with_workers_that_never_ran(end):
    job = Counting(STEADY).submit(2, most=8)
    job.store.silence_s = 2
    job.wait(3)
    job.ask_for(4)
    old_workers_have_ended(job)
    job.wait_until(lambda: job.cluster.hosts)
    job.cluster.hosts[3].halt()
    job.wait(2)
    end(job)
    job.submit(1, most=8).wait(5)
    assert job.status.parallelism == 2


def test_a_job_does_not_resume_with_workers_that_it_failed_with():
    job = running(4)
    job.stop()
    job.results.most_workers = 3
    job.submit(1, most=8)
    job.wait_until(job.outcome.done)
    assert "too many connections" in job.status.error
    job.submit(1, most=8).assert_exact()
