"""How the sink finds its cluster, and what it says when it cannot."""

import logging

import pytest

from streamlet import Cause, JobFailed, Retry
from streamlet_kafka import KafkaSink
from tests.kafka.sink_support import Handler, copy_job, values_in
from tests.servers.common import free_port
from tests.servers.kafka import PASSWORD

CLOSED = "127.0.0.1:1"


@pytest.mark.parametrize("winner", range(4), ids=["sandbox", "argument", "config", "environment"])
def test_the_first_of_four_places_names_the_cluster(mock, tmp_path, monkeypatch, winner):
    mock.create_topic("out")
    places = [None] * winner + [mock.bootstrap_servers] + [CLOSED] * (3 - winner)
    monkeypatch.setenv("STREAMLET_SANDBOX_KAFKA", places[0] or "")
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", places[3])
    sink = KafkaSink("out", bootstrap_servers=places[1], config={"bootstrap.servers": places[2]})
    copy_job([1], sink).run(checkpoints=tmp_path)
    assert values_in(mock, "out") == [1]


def test_the_sandbox_ignores_logins_and_owns_up_to_transactions(
    mock, tmp_path, monkeypatch, caplog
):
    mock.create_topic("out", partitions=1)
    monkeypatch.setenv("STREAMLET_SANDBOX_KAFKA", mock.bootstrap_servers)
    config = {"security.protocol": "SASL_SSL", "ssl.ca.location": "/no/such/file"}
    sink = KafkaSink("out", guarantee="exactly-once", config=config)
    for count in (3, 5):
        copy_job(range(count), sink).run(checkpoints=tmp_path)
    assert values_in(mock, "out") == list(range(5))
    assert "the sandbox does not enforce transactions" in caplog.text


def test_no_broker_named_says_where_to_name_one(tmp_path):
    with pytest.raises(JobFailed, match="set KAFKA_BOOTSTRAP_SERVERS, pass bootstrap_servers="):
        copy_job([1], KafkaSink("out")).run(checkpoints=tmp_path)


def test_an_unknown_setting_is_named(tmp_path):
    sink = KafkaSink("out", bootstrap_servers=CLOSED, config={"lingr.ms": 5})
    with pytest.raises(JobFailed, match=r'config is not valid.*"lingr\.ms"'):
        copy_job([1], sink).run(checkpoints=tmp_path)


def test_a_setting_that_is_not_a_number_is_named(tmp_path):
    config = {"transaction.timeout.ms": "5m"}
    sink = KafkaSink("out", guarantee="exactly-once", bootstrap_servers=CLOSED, config=config)
    with pytest.raises(JobFailed, match=r'config is not valid.*"transaction\.timeout\.ms"'):
        copy_job([1], sink).run(checkpoints=tmp_path)


def test_an_unreachable_broker_is_a_short_error(streamlet):
    servers = f"127.0.0.1:{free_port()}"
    streamlet.write("""
        from streamlet_kafka import KafkaSink
        from tests.kafka.sink_support import copy_job

        job = copy_job([1], KafkaSink("out"))
    """)
    run = streamlet.run("submit", "job.py", code=1, env={"KAFKA_BOOTSTRAP_SERVERS": servers})
    assert f"no Kafka broker answered at {servers} within 15 s" in run.stderr
    assert "Connection refused" in run.stderr
    assert "Traceback" not in run.stderr
    assert len(run.stderr.splitlines()) < 8


def logged_in(broker, topic, password=PASSWORD, **config):
    login = {**broker.login(password), **config}
    return KafkaSink(topic, bootstrap_servers=broker.sasl_servers, config=login)


def test_a_user_who_may_write_logs_in_and_no_secret_is_kept(secured, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "streamlet")
    topic = secured.create_topic(partitions=1)
    secured.allow("WRITE", "TOPIC", topic)
    copy_job([1, 2], logged_in(secured, topic, debug="all")).run(checkpoints=tmp_path)
    assert values_in(secured, topic) == [1, 2]
    assert "Kafka: " in caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert PASSWORD not in caplog.text
    assert PASSWORD.encode() not in stored


@pytest.mark.parametrize(
    "arguments",
    [
        {"bootstrap_servers": f"app:{PASSWORD}@{CLOSED}"},
        {
            "bootstrap_servers": CLOSED,
            "config": {"sasl.password": PASSWORD, "security.protocol": PASSWORD},
        },
    ],
)
def test_a_misplaced_password_is_not_repeated(tmp_path, caplog, arguments):
    with pytest.raises(JobFailed, match="KafkaSink's") as failed:
        copy_job([1], KafkaSink("out", **arguments)).run(checkpoints=tmp_path)
    assert PASSWORD not in f"{failed.value} {caplog.text}"


def test_a_wrong_password_drops_nothing(secured, tmp_path, caplog):
    topic = secured.create_topic()
    secured.allow("WRITE", "TOPIC", topic)
    with pytest.raises(
        JobFailed, match=r"refused the login.*Invalid username or password"
    ) as failed:
        job = copy_job([1], logged_in(secured, topic, "wrong-horse"))
        job.run(checkpoints=tmp_path, on_bad_record="drop")
    assert "wrong-horse" not in f"{failed.value} {caplog.text}"
    copy_job([1], logged_in(secured, topic)).run(checkpoints=tmp_path)
    assert values_in(secured, topic) == [1]


def test_a_missing_topic_drops_nothing(broker, tmp_path):
    job = copy_job([1], KafkaSink("made-later", bootstrap_servers=broker.bootstrap_servers))
    with pytest.raises(JobFailed, match='has no topic "made-later": create it'):
        job.run(checkpoints=tmp_path, on_bad_record="drop")
    broker.create_topic("made-later")
    job.run(checkpoints=tmp_path)
    assert values_in(broker, "made-later") == [1]


ACLS = {
    "none": [],
    "describe": [("DESCRIBE", "")],
    "elsewhere": [("DESCRIBE", ""), ("WRITE", "-2")],
}


@pytest.mark.parametrize("acls", ACLS.values(), ids=ACLS)
def test_a_denied_user_drops_nothing_and_can_retry_once_allowed(secured, tmp_path, acls):
    topic = secured.create_topic()
    for operation, suffix in acls:
        secured.allow(operation, "TOPIC", topic + suffix)
    with pytest.raises(JobFailed, match=r"(?s)AUTHORIZATION_FAILED.*Write ACL.*none is dropped"):
        copy_job([1, 2], logged_in(secured, topic)).run(checkpoints=tmp_path, on_bad_record="drop")

    def allow_and_retry(failure):
        secured.allow("WRITE", "TOPIC", topic)
        return Retry(after=0.1)

    handler = Handler(allow_and_retry)
    job = copy_job([1, 2], logged_in(secured, topic), on_failure=handler)
    job.run(checkpoints=tmp_path, checkpoint_timeout=30, max_restarts=0)
    assert handler.causes == {Cause.DESTINATION}
    assert sorted(values_in(secured, topic)) == [1, 2]
