"""A login that fails after it has worked, for the client that the sink and the source share."""

import math

import pytest

from streamlet import Job, JobFailed
from streamlet_kafka import KafkaSink, KafkaSource
from tests.kafka.sink_login import PLAIN, REASON, Login, Tokens
from tests.kafka.sink_support import copy_job, values_in


@pytest.fixture
def login(relay):
    return Login(relay)


def start_copying(streamlet, source, sink, *flags):
    """`source` and `sink` are the arguments of each, as Python."""
    streamlet.write(f"""
        from streamlet import Job
        from streamlet_kafka import KafkaSink, KafkaSource

        job = Job("copy")
        job.source(KafkaSource({source}), id="in").sink(KafkaSink({sink}), id="out")
    """)
    return streamlet.start("submit", "job.py", "--checkpoint-interval", "200ms", *flags)


def append(broker, topic, numbers, checkpoints):
    sink = KafkaSink(topic, bootstrap_servers=broker.bootstrap_servers)
    copy_job(numbers, sink).run(checkpoints=checkpoints)


def test_a_source_outlasts_a_refusal_of_a_login_that_has_worked(broker, relay, login, streamlet):
    given, copied = broker.create_topic(partitions=1), broker.create_topic(partitions=1)
    append(broker, given, [1], streamlet.folder / "first")
    run = start_copying(
        streamlet,
        f"{given!r}, bootstrap_servers={relay.bootstrap_servers!r}, config={PLAIN!r}",
        f"{copied!r}, bootstrap_servers={broker.bootstrap_servers!r}",
        *("--parallelism", "2", "--max-restarts", "0"),
    )
    run.wait_until(lambda: values_in(broker, copied) == [1], "the first record")

    login.refusals = 6
    relay.hang_up()
    run.wait_until(lambda: login.refusals <= 0, "the refusals")
    append(broker, given, [2], streamlet.folder / "second")

    run.wait_until(lambda: values_in(broker, copied) == [1, 2], "the second record")
    assert REASON in run.stderr


def test_a_source_that_connects_again_waits_out_a_refusal(broker, relay, login, tmp_path):
    given, copied = broker.create_topic(partitions=1), broker.create_topic(partitions=1)
    append(broker, given, [1], tmp_path / "first")
    job = Job("copy")
    job.source(
        KafkaSource(
            given, stop_at="latest", bootstrap_servers=relay.bootstrap_servers, config=PLAIN
        ),
        id="in",
    ).sink(KafkaSink(copied, bootstrap_servers=broker.bootstrap_servers), id="out")
    job.run(checkpoints=tmp_path / "second")

    # At 25 ms a try, they outlast the first question to the broker, which waits for 0.5 s.
    login.refusals = 40
    job.run(checkpoints=tmp_path / "third")
    assert (login.refusals, values_in(broker, copied)) == (0, [1, 1])


@pytest.mark.parametrize("guarantee", ["at-least-once", "exactly-once"])
def test_a_sink_outlasts_a_refusal_at_a_restart(broker, relay, login, streamlet, guarantee):
    topic = broker.create_topic(partitions=1)
    streamlet.write(f"""
        import os

        from streamlet_kafka import KafkaSink
        from tests.kafka.sink_support import ENDLESS, copy_job

        def die_when_told(number):
            if os.path.exists("die"):
                os.remove("die")
                os._exit(9)
            return number

        login = dict(bootstrap_servers={relay.bootstrap_servers!r}, config={PLAIN!r})
        sink = KafkaSink({topic!r}, guarantee={guarantee!r}, **login)
        job = copy_job(range(ENDLESS), sink, each=die_when_told, chunk=1, pause_s=0.05)
    """)
    flags = ["--checkpoint-interval", "200ms", "--parallelism", "2"]
    run = streamlet.start("submit", "job.py", *flags)
    run.wait_until(lambda: values_in(broker, topic), "output")

    login.refusals = math.inf
    (streamlet.folder / "die").touch()
    run.wait_for_log(REASON)
    login.refusals = 0

    count = len(values_in(broker, topic))
    run.wait_until(lambda: len(values_in(broker, topic)) > count + 5, "more output")
    assert run.code is None


def test_a_token_callback_that_fails_at_the_start_has_its_error_shown(broker, tmp_path):
    config = Tokens(failures=1000).config()
    sink = KafkaSink("out", bootstrap_servers=broker.bootstrap_servers, config=config)
    with pytest.raises(JobFailed, match="oauth_cb raised OSError: the token service is down") as e:
        copy_job([1], sink).run(checkpoints=tmp_path)
    assert "config is not valid" not in str(e.value)


def test_a_token_callback_that_fails_later_is_called_again(broker, relay, login, tmp_path, caplog):
    given, copied = broker.create_topic(partitions=1), broker.create_topic(partitions=1)
    append(broker, given, [1], tmp_path / "first")
    tokens = Tokens()

    class Failing(KafkaSource):
        def open(self, split, position):
            tokens.failures = 0 if tokens.failed else 1000
            return super().open(split, position)

    login_by_token = {"bootstrap_servers": relay.bootstrap_servers, "config": tokens.config()}
    job = Job("copy")
    job.source(Failing(given, stop_at="latest", **login_by_token), id="in").sink(
        KafkaSink(copied, bootstrap_servers=broker.bootstrap_servers), id="out"
    )
    job.run(checkpoints=tmp_path / "second", max_restarts=0)
    assert values_in(broker, copied) == [1]
    assert "oauth_cb raised OSError: the token service is down" in caplog.text
