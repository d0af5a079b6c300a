"""`streamlet.testing.Harness`: each method, and its misuse."""

from datetime import UTC, datetime, timedelta

import pytest

from streamlet import Cause, InvalidJob, Job, JobFailed, MapState, Record, Retry, Tumbling
from streamlet.testing import Harness
from tests.support.connectors import Log, unused_sink, unused_source


def job_of(step=lambda stream: stream, source=None, **options):
    job = Job("j")
    step(job.source(source or unused_source(), id="in", **options)).sink(unused_sink(), id="out")
    return job


def processing(fn, *, timed=False, **options):
    def step(stream):
        return stream.key_by(lambda n: n % 10).process(fn, **{"id": "p", **options})

    return job_of(step, event_time=float if timed else None)


def remember(n, ctx):
    ctx.state.append(n)
    yield len(ctx.state)


def counting(**timing):
    def step(stream):
        windows = stream.key_by(lambda _: "k").window(Tumbling(60))
        return windows.fold(lambda n, _: n + 1, state=int, id="n").map(lambda r: r.value)

    return job_of(step, **timing)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def test_take_gives_each_record_once():
    with Harness(job_of()) as h:
        assert h.take("out") == []
        h.send("in", 1, b"2", [3])
        h.send("in")
        assert (h.take("out"), h.take("out")) == ([1, 2, [3]], [])
        h.send("in", *range(2500))
    assert h.take("out") == list(range(2500))


def test_a_record_is_sent_whole():
    given = Record(1, b"key", "input", "7", at(5), [("trace", b"1")])
    with Harness(job_of(source=unused_source().records())) as h:
        h.send("in", given)
        assert h.take("out") == [given]


def test_send_waits_for_batches_retries_and_dead_letters():
    def fault(record, attempt):
        return Cause.RECORD if record == 2 else Cause.TRANSIENT if attempt < 4 else None

    job = job_of(lambda stream: stream.map_batch(list, max_size=100, max_wait=3600))
    with Harness(job, fail={"out": fault}, on_bad_record="dead-letter") as h:
        h.send("in", 1, 2, b"?")
        assert h.take("out") == [1]
        assert sorted(letter["step"] for letter in h.dead_letters) == ["in", "out"]


def test_nothing_fires_until_event_time_is_moved_and_it_never_goes_back():
    with Harness(counting(event_time=float, max_delay=5), parallelism=2) as h:
        h.send("in", 1, 2, 64)
        h.wait(timedelta(days=3))
        h.advance(59.9)
        assert h.take("out") == []
        assert [(r.start, r.value) for r in h.state("n", "k")] == [(at(0), 2), (at(60), 1)]
        h.advance(at(60))
        assert h.take("out") == [2]
        h.advance(0)
        h.restart()
        h.send("in", 3)
        assert [letter["payload"] for letter in h.dead_letters] == [3]
    assert h.take("out") == []


def test_event_time_moves_after_each_record_and_through_a_long_job():
    def relay(stream):
        for number in range(25):
            stream = stream.key_by(int).distinct(id=f"d{number}")
        windows = stream.key_by(lambda _: "k").window(Tumbling(60))
        return windows.fold(lambda n, _: n + 1, state=int, id="n").map(lambda r: r.value)

    with Harness(job_of(relay, event_time=float), parallelism=2) as h:
        h.send("in", 1, 60, 2)
        assert h.take("out") == [1] and len(h.dead_letters) == 1


def test_the_clock_moves_only_in_wait_which_stops_at_each_timer():
    def begin(_, ctx):
        ctx.clock_timer(ctx.now + timedelta(minutes=1))
        yield ctx.now

    with Harness(processing(begin, on_clock_timer=lambda c: begin(0, c), state=None)) as h:
        h.send("in", 0)
        [start] = h.take("out")
        h.wait(59.9)
        h.restart(parallelism=2)
        assert h.take("out") == [] and h.timers("p", 0) == [start + timedelta(minutes=1)]
        h.wait(150)
        assert h.take("out") == [start + timedelta(minutes=n) for n in (1, 2, 3)]


def test_arrival_time_is_the_clocks():
    with Harness(counting(event_time="arrival")) as h:
        h.send("in", "a", "b")
        h.wait(60)
        h.send("in", "c")
        assert h.take("out") == [2]


@pytest.mark.parametrize("memory", ["1GiB", 0])
def test_state_is_a_copy_from_whichever_worker_has_the_key(memory):
    with Harness(processing(remember, state=list[int]), parallelism=3, state_memory=memory) as h:
        h.send("in", *range(1, 20))
        h.state("p", 1).clear()
        assert [h.state("p", key) for key in range(1, 10)] == [[n, n + 10] for n in range(1, 10)]
        assert h.state("p", "another") is None


def test_a_map_is_shown_as_a_dict_and_timers_in_order():
    def note(n, ctx):
        ctx.state[n] = -n
        ctx.timer(100 - n)

    with Harness(processing(note, state=MapState[int, int], on_timer=print, timed=True)) as h:
        h.send("in", 1, 11)
        assert h.state("p", 1) == {1: -1, 11: -11}
        assert (h.timers("p", 1), h.timers("p", 2)) == ([at(89), at(99)], [])


def test_a_restart_keeps_state_and_repeats_nothing():
    with Harness(processing(remember, state=list[int])) as h:
        h.send("in", 1, 2)
        h.restart(parallelism=3)
        h.send("in", 1)
        h.restart(processing(lambda _, ctx: [ctx.state], state=str, migrate=str))
        h.send("in", 1)
        assert h.take("out") == [1, 1, 2, "[1, 1]"]


def test_a_deploy_that_would_lose_state_is_refused_and_the_old_job_can_come_back(tmp_path):
    with Harness(job := job_of(source=Log(tmp_path / "old"))) as h:
        with pytest.raises(JobFailed, match="it read old, and now reads new"):
            h.restart(job_of(source=Log(tmp_path / "new")))
        with pytest.raises(InvalidJob, match="has no source"):
            h.restart(Job("j"))
        h.restart(job)
        h.send("in", 1)
        assert h.take("out") == [1]


def test_a_job_that_fails_shows_no_output_until_a_mended_one_has_read_it_again():
    with Harness(job_of(lambda stream: stream.map(lambda n: 6 // n), event_time=float)) as h:
        with pytest.raises(JobFailed, match="ZeroDivisionError"):
            h.send("in", 2, 0, 3)
        assert h.take("out") == []
        with pytest.raises(InvalidJob, match=r"not running.*restart"):
            h.send("in", 1)
        h.restart(job_of(event_time=float))
        assert h.take("out") == [2, 0, 3]


def test_a_handler_that_never_gives_up_ends_in_the_checkpoint_timeout():
    job = job_of(on_failure=lambda _: Retry(after=30))
    with Harness(job) as h, pytest.raises(JobFailed, match="did not complete in 10m"):
        h.send("in", b"?")


def test_a_tests_own_error_is_the_one_that_it_sees():
    with pytest.raises(KeyError), Harness(job_of()):
        raise KeyError


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda h: h.send("out", 1), InvalidJob, 'send names "out": use one of in'),
        (lambda h: h.take("in"), InvalidJob, 'take names "in": use one of out'),
        (lambda h: h.state("in", 1), InvalidJob, 'state names "in": use one of p'),
        (lambda h: h.timers("q", 1), InvalidJob, 'timers names "q": use one of p'),
        (lambda h: h.state("p", 1.5), TypeError, "a float cannot be a key"),
        (lambda h: h.advance(5), InvalidJob, "no source has: wait moves the clock"),
        (lambda h: h.wait(-1), InvalidJob, "wait must be a duration of zero or more"),
        (lambda h: h.restart(parallelism=0), InvalidJob, "parallelism must be"),
        (lambda h: h.restart(3), InvalidJob, "needs a Job"),
        (lambda h: h.send("in", 1, object()), TypeError, "unsupported"),
        (lambda h: h.__enter__(), InvalidJob, "in use"),
    ],
)
def test_misuse_is_refused_and_the_job_goes_on(misuse, error, message):
    with Harness(processing(remember, state=list[int])) as h:
        with pytest.raises(error, match=message):
            misuse(h)
        h.send("in", 1)
        assert h.take("out") == [1]


def test_a_naive_time_is_refused():
    with Harness(counting(event_time=float)) as h, pytest.raises(ValueError, match="time zone"):
        h.advance(at(0).replace(tzinfo=None))


@pytest.mark.parametrize(
    "call",
    [
        lambda h: h.send("in", 1),
        lambda h: h.advance(1),
        lambda h: h.wait(1),
        lambda h: h.state("n", "k"),
        lambda h: h.restart(),
    ],
)
def test_it_runs_only_inside_a_with_block(call):
    h = Harness(counting(event_time=float))
    with pytest.raises(InvalidJob, match="use `with Harness"):
        call(h)
    with h:
        call(h)
    with pytest.raises(InvalidJob, match="use `with Harness"):
        call(h)
