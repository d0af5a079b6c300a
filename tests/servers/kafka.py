"""One node of real Apache Kafka, fetched through Maven and bound to loopback."""

import contextlib
import logging
import subprocess
import uuid
from pathlib import Path

import pytest
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from tests.servers.common import free_port, installed, is_listening, require, running
from tests.support.waiting import wait_until

VERSION = "4.3.2"
USER, PASSWORD = "app", "correct-horse-battery"
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx768m"]
CLIENT_LOG = logging.Logger("unheard", logging.CRITICAL)
EVERY_ACL = AclBindingFilter(
    ResourceType.ANY,
    None,
    ResourcePatternType.ANY,
    None,
    None,
    AclOperation.ANY,
    AclPermissionType.ANY,
)

POM = f"""
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamlet</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId>
      <version>{VERSION}</version>
      <exclusions>
        <exclusion><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId></exclusion>
        <exclusion><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "OPEN",
    "listener.security.protocol.map": (
        "OPEN:PLAINTEXT,RELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_PLAINTEXT"
    ),
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'user_{USER}="{PASSWORD}";'
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    # A killed node may register again only once its session has run out.
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 4000,
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "log.index.size.max.bytes": 2**20,
}


def _install(folder):
    (folder / "pom.xml").write_text(POM)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    options = ["-DincludeScope=runtime", "-DoutputDirectory=libs"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", goal, *options], cwd=folder, check=True)


class KafkaNode:
    """One Kafka process. Its settings and data outlive `kill` and `launch`."""

    def __init__(self, folder, settings, jvm_options=QUICK_START):
        require("java", "mvn")
        self.folder = Path(folder)
        self._libs = installed(f"kafka-{VERSION}", _install) / "libs"
        self._settings = {"log.dirs": self.folder / "data", **settings}
        self._jvm_options = jvm_options
        self._running = contextlib.ExitStack()

    def format(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{k}={v}\n" for k, v in self._settings.items()))
        self.tool(
            "kafka.tools.StorageTool", "format", "-t", "streamlet-test-cluster", "-c", properties
        )

    def launch(self):
        command = self._java("kafka.Kafka", self.folder / "server.properties")
        self.process = self._running.enter_context(running(command, self.folder / "broker.log"))

    def check_alive(self):
        log = self.folder / "broker.log"
        assert self.process.poll() is None, f"Kafka exited:\n{log.read_text()[-4000:]}"

    def kill(self):
        self._running.close()

    def tool(self, main_class, *arguments, stdin=""):
        done = subprocess.run(
            self._java(main_class, *arguments), input=stdin, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0, f"{main_class} failed:\n{done.stdout}{done.stderr}"
        return done.stdout

    def _java(self, main_class, *arguments):
        options = [*self._jvm_options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        return ["java", *options, "-cp", f"{self._libs}/*", main_class, *map(str, arguments)]


class KafkaClient:
    """What tests ask of one broker and of a cluster alike. It needs an `admin` client."""

    def client_config(self):
        return {
            "bootstrap.servers": self.bootstrap_servers,
            "reconnect.backoff.max.ms": 200,
            "logger": CLIENT_LOG,
        }

    def end_offsets(self, topic, isolation="read_uncommitted"):
        """Where each partition ends. An open transaction holds the `read_committed` end back."""
        level = IsolationLevel[isolation.upper()]

        def ask():
            numbers = sorted(self.admin.list_topics(topic, timeout=60).topics[topic].partitions)
            wanted = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}
            with contextlib.suppress(KafkaException):  # A new leader takes a moment to serve.
                found = wanted and self.admin.list_offsets(wanted, isolation_level=level)
                return [found[partition].result().offset for partition in wanted]

        return wait_until(ask, f"the offsets of {topic}")

    def read(self, topic, isolation="read_committed"):
        return read_topic(self.client_config()["bootstrap.servers"], topic, isolation)


class KafkaBroker(KafkaNode, KafkaClient):
    """Use it in a `with` block. Its ports and data outlive `kill` and `start`.

    `bootstrap_servers` may do anything. `sasl_servers`, with `login()`, needs `allow` first.
    A relay from `relay_port` to `relayed_port` sees every request of the clients that use it.
    Benchmarks pass `jvm_options` of their own: the default favours start-up over throughput.
    """

    def __init__(self, folder, *, settings=None, jvm_options=QUICK_START):
        self._port = free_port()
        self.bootstrap_servers = f"127.0.0.1:{self._port}"
        self.sasl_servers = f"127.0.0.1:{free_port()}"
        self.relay_port, self.relayed_port = free_port(), free_port()
        controller = f"127.0.0.1:{free_port()}"
        public = f"OPEN://{self.bootstrap_servers},SASL://{self.sasl_servers}"
        settings = {
            **SETTINGS,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": (
                f"{public},CONTROLLER://{controller},RELAYED://127.0.0.1:{self.relayed_port}"
            ),
            "advertised.listeners": f"{public},RELAYED://127.0.0.1:{self.relay_port}",
            **(settings or {}),
        }
        super().__init__(folder, settings, jvm_options)

    def __enter__(self):
        self.format()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.launch()
        self.admin = AdminClient(self.client_config())

        def is_serving():
            self.check_alive()
            with contextlib.suppress(KafkaException):
                return is_listening(self._port) and self.admin.list_topics(timeout=1).brokers

        try:
            wait_until(is_serving, "Kafka to start", timeout_s=150)
        except BaseException:
            self.kill()
            raise

    def restart(self):
        self.kill()
        self.start()

    def login(self, password=PASSWORD):
        """The client settings for `sasl_servers`."""
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": password,
        }

    def create_topic(self, name=None, *, partitions=3, config=None):
        """Return the topic's name, once every partition can be read."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[
            name
        ].result()
        wait_until(lambda: len(self.end_offsets(name)) == partitions, f"the leaders of {name}")
        return name

    def allow(self, operation, resource, name, *, prefixed=False):
        """Give the SASL user an ACL, such as `allow("WRITE", "TOPIC", "clicks")`."""
        binding = AclBinding(
            ResourceType[resource],
            name,
            ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL,
            f"User:{USER}",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        self.admin.create_acls([binding])[binding].result()
        wait_until(lambda: binding in self.admin.describe_acls(EVERY_ACL).result(), "the ACL")

    def revoke_all(self):
        self.admin.delete_acls([EVERY_ACL])[EVERY_ACL].result()
        wait_until(lambda: not self.admin.describe_acls(EVERY_ACL).result(), "the ACLs to go")

    def console_consume(self, topic, count):
        """What Kafka's own Java consumer prints for `count` committed records, or fewer in 60 s."""
        return self.tool(
            "org.apache.kafka.tools.consumer.ConsoleConsumer",
            *("--bootstrap-server", self.bootstrap_servers, "--topic", topic, "--from-beginning"),
            *(
                "--isolation-level",
                "read_committed",
                "--max-messages",
                count,
                "--timeout-ms",
                60000,
            ),
        ).splitlines()

    def console_produce(self, topic, pairs):
        """Write (key, value) pairs of text with Kafka's own Java producer."""
        self.tool(
            "org.apache.kafka.tools.ConsoleProducer",
            *("--bootstrap-server", self.bootstrap_servers, "--topic", topic),
            *("--reader-property", "parse.key=true"),
            stdin="".join(f"{key}\t{value}\n" for key, value in pairs),
        )


def read_topic(bootstrap_servers, topic, isolation="read_committed"):
    """Every message that a consumer can see now, each partition's in order."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap_servers,
            "group.id": "read-back",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "logger": CLIENT_LOG,
        }
    )
    with contextlib.closing(consumer):
        unfinished = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
        assert unfinished, f"there is no topic {topic}"
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        messages = []

        def reached_every_end():
            while unfinished and (batch := consumer.consume(10_000, 0.02)):
                for message in batch:
                    if message.error() is None:
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
            return not unfinished

        wait_until(reached_every_end, f"the end of {topic}")
        return messages


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as started:
        yield started
