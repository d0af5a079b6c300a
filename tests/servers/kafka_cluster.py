"""Three real Kafka brokers on loopback, with replication 3 and two in sync, and their faults."""

import contextlib
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.servers import kafka_requests
from tests.servers.common import free_port, is_listening
from tests.servers.kafka import KafkaClient, KafkaNode
from tests.support.waiting import wait_until

BROKERS = (1, 2, 3)
CONTROLLER = 100
OFFSETS_TOPIC, TRANSACTIONS_TOPIC = "__consumer_offsets", "__transaction_state"
SESSION_TIMEOUT_S = 3
"""A broker that is silent for so long leads nothing any more, and is out of sync."""
JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx384m"]

SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "auto.leader.rebalance.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    # With one partition each, their leaders coordinate every group and every transaction.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "broker.heartbeat.interval.ms": 300,
    "broker.session.timeout.ms": SESSION_TIMEOUT_S * 1000,
    "replica.lag.time.max.ms": 5000,
    "replica.fetch.backoff.ms": 100,
    "replica.socket.timeout.ms": 5000,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "log.index.size.max.bytes": 2**20,
}


class KafkaCluster(KafkaClient):
    """Use it in a `with` block. Brokers are named by their ids, which are `BROKERS`.

    The controller is a fourth process that no fault touches, so any brokers may be down at once.
    `kill`, `stop` and `freeze` do not wait for new leaders: `wait_for_leader` does.
    """

    def __init__(self, folder, *, settings=None, jvm_options=JVM_OPTIONS):
        self._ports = {node: free_port() for node in (CONTROLLER, *BROKERS)}
        self.bootstrap_servers = ",".join(map(self.address, BROKERS))
        self._down, self._frozen = set(), set()
        self._nodes = {}
        for node in self._ports:
            is_broker = node in BROKERS
            own = {
                "node.id": node,
                "process.roles": "broker" if is_broker else "controller",
                "listeners": f"{'PLAINTEXT' if is_broker else 'CONTROLLER'}://{self.address(node)}",
                "controller.quorum.voters": f"{CONTROLLER}@{self.address(CONTROLLER)}",
            }
            self._nodes[node] = KafkaNode(
                Path(folder) / f"node-{node}", SETTINGS | own | (settings or {}), jvm_options
            )

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(KafkaNode.format, self._nodes.values()))
            self.start(*self._nodes)
            self._create_internal_topics()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self._nodes.values():
            node.kill()

    def address(self, broker):
        return f"127.0.0.1:{self._ports[broker]}"

    @property
    def awake(self):
        """The brokers that are neither down nor frozen."""
        return [broker for broker in BROKERS if broker not in self._down | self._frozen]

    def client_config(self):
        """For a test's own clients, which should not begin at a broker that cannot answer."""
        servers = ",".join(map(self.address, self.awake))
        return super().client_config() | {"bootstrap.servers": servers}

    def create_topic(self, name=None, *, partitions=3, replicas=None, config=None):
        """Return the topic's name, once every partition can be read.

        `replicas` lists each partition's brokers, the leader first: `[[1, 2, 3], [2, 3, 1]]`.
        """
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        replicas = replicas or [
            [BROKERS[(number + place) % 3] for place in range(3)] for number in range(partitions)
        ]
        topic = NewTopic(name, len(replicas), replica_assignment=replicas, config=config or {})
        self.admin.create_topics([topic])[name].result()
        self._wait_for_all(lambda view: name in view.topics, f"topic {name}")
        self.end_offsets(name)
        return name

    def leader(self, topic, partition=0):
        """The broker's id, or -1 while there is none."""
        return self._describe(topic, partition).leader

    def in_sync(self, topic, partition=0):
        return set(self._describe(topic, partition).isrs)

    def group_coordinator(self):
        """Of every group. `move_leader(OFFSETS_TOPIC, to=...)` moves it."""
        return self.leader(OFFSETS_TOPIC)

    def transaction_coordinator(self):
        """Of every transactional id. `move_leader(TRANSACTIONS_TOPIC, to=...)` moves it."""
        return self.leader(TRANSACTIONS_TOPIC)

    def wait_for_leader(self, topic, partition=0):
        """Return the leader, once it is a broker that is awake."""
        self._wait_for_partition(topic, partition, lambda it: it.leader in self.awake, "a leader")
        self._renew_admin()
        return self.leader(topic, partition)

    def move_leader(self, topic, partition=0, *, to=None):
        """A clean change of leader, by default to the next replica in sync. Return the new one."""
        before = self._describe(topic, partition)
        to = to or next(b for b in before.isrs if b != before.leader and b in self.awake)
        replicas = [to, *(broker for broker in before.replicas if broker != to)]

        def ask(port):
            kafka_requests.reassign(port, topic, partition, replicas)
            kafka_requests.elect_leader(port, topic, partition, kafka_requests.PREFERRED)

        self._elect(topic, partition, to, ask)
        return to

    @contextlib.contextmanager
    def unclean_election(self, topic, partition=0):
        """What is written to the partition inside the block can be read there, and is then lost.

        One follower is frozen meanwhile. It then becomes the leader, and the others cut their
        logs to match its own. Afterwards every broker is awake and in sync.
        """
        before = self._describe(topic, partition)
        behind = [broker for broker in before.replicas if broker != before.leader][-1]
        others = [broker for broker in before.replicas if broker != behind]
        self.freeze(behind)
        self._wait_for_all(lambda view: behind not in view.brokers, f"broker {behind} to drop out")
        yield behind
        self.freeze(*others)
        self.thaw(behind)

        def ask(port):
            kafka_requests.elect_leader(port, topic, partition, kafka_requests.UNCLEAN)

        self._elect(topic, partition, behind, ask)
        self.heal()

    def kill(self, *brokers):
        self._down |= set(brokers)
        self._frozen -= set(brokers)
        for broker in brokers:
            self._nodes[broker].kill()
        self._renew_admin()

    def stop(self, broker):
        """A controlled shutdown, in which the broker first hands over what it leads."""
        process = self._nodes[broker].process
        process.terminate()
        process.wait(120)
        self.kill(broker)

    def start(self, *brokers):
        """Return once they serve. They may not be in sync yet: `heal` waits for that."""
        for broker in brokers:
            self._nodes[broker].launch()
        for broker in brokers:
            wait_until(lambda b=broker: self._serves(b), f"Kafka node {broker}", timeout_s=240)
        self._down -= set(brokers)
        self._renew_admin()

    def freeze(self, *brokers):
        """SIGSTOP: connections stay open and new ones are accepted, but nothing is answered."""
        self._frozen |= set(brokers)
        self._signal(brokers, signal.SIGSTOP)

    def thaw(self, *brokers):
        self._frozen -= set(brokers)
        self._signal(brokers, signal.SIGCONT)

    def heal(self):
        """Thaw and start every broker, and wait until every replica is in sync."""
        self.thaw(*self._frozen)
        self.start(*self._down)

        def is_whole(view):
            partitions = [p for topic in view.topics.values() for p in topic.partitions.values()]
            return set(view.brokers) == set(BROKERS) and all(
                each.leader in BROKERS and set(each.isrs) == set(each.replicas)
                for each in partitions
            )

        self._wait_for_all(is_whole, "every replica to be in sync")
        self._renew_admin()

    def _signal(self, brokers, number):
        for broker in brokers:
            self._nodes[broker].process.send_signal(number)
        self._renew_admin()

    def _renew_admin(self):
        """The old client remembers old leaders, and may wait for one that no longer answers."""
        self.admin = AdminClient(self.client_config())

    def _serves(self, node):
        self._nodes[node].check_alive()
        if not is_listening(self._ports[node]):
            return False
        return node == CONTROLLER or bool((view := self._view(node)) and node in view.brokers)

    def _create_internal_topics(self):
        """Kafka makes them on first use, which it cannot do while a broker is away."""
        self.heal()
        Producer(self.client_config() | {"transactional.id": "first"}).init_transactions(120)
        consumer = Consumer(self.client_config() | {"group.id": "first"})

        def has_coordinator():
            with contextlib.suppress(KafkaException):
                return consumer.committed([TopicPartition(TRANSACTIONS_TOPIC, 0)], 60)

        with contextlib.closing(consumer):
            wait_until(has_coordinator, "the group coordinator")
        self.heal()

    def _view(self, broker):
        """The metadata as one broker has it, or None. A new client asks its bootstrap server."""
        client = AdminClient(self.client_config() | {"bootstrap.servers": self.address(broker)})
        with contextlib.suppress(KafkaException):
            return client.list_topics(timeout=2)

    def _describe(self, topic, partition):
        view = wait_until(lambda: self._view(self.awake[0]), "the metadata")
        return view.topics[topic].partitions[partition]

    def _wait_for_all(self, holds, what, ask=None):
        """Until the metadata of every broker that is awake satisfies `holds`."""

        def all_agree():
            if ask:
                ask(self._ports[self.awake[0]])
            if all((view := self._view(broker)) and holds(view) for broker in self.awake):
                return True
            time.sleep(0.1)  # Each question costs a new client, and the brokers need the CPU.
            return False

        wait_until(all_agree, what, timeout_s=120)

    def _wait_for_partition(self, topic, partition, holds, what, ask=None):
        self._wait_for_all(
            lambda view: holds(view.topics[topic].partitions[partition]),
            f"{what} of {topic}-{partition}",
            ask,
        )

    def _elect(self, topic, partition, broker, ask):
        what = f"broker {broker} to be the leader"
        self._wait_for_partition(topic, partition, lambda it: it.leader == broker, what, ask)
        self._renew_admin()
