"""Asks the cluster which partitions there are, who leads them, and which offsets they hold."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from streamlet import TransientError
from streamlet.connector import ConnectorError
from streamlet_kafka._client import ClusterConfig, Connection
from streamlet_kafka._doubt import Doubt
from streamlet_kafka._source.positions import Partition
from streamlet_kafka._source.topic_ids import take_id

K = TypeVar("K", str, Partition)
Admin = Connection[AdminClient]

TIMEOUT_S = 10.0
EARLIEST, LATEST = -2, -1  # The times by which Kafka's protocol asks for a partition's two ends.


class Offset(NamedTuple):
    offset: int
    leader_epoch: int | None


def denied(topic: str) -> ConnectorError:
    return ConnectorError(
        f'this Kafka user may not read topic "{topic}": give it an ACL that allows Read there '
        "(with MSK's IAM, ReadData and DescribeTopic)"
    )


class MetadataClient:
    """Connects when it is first asked, and again after `disconnect`.

    Its methods wait for their answers, while `ask_topics` and `ask_offsets` return futures.
    """

    def __init__(self, cluster: ClusterConfig) -> None:
        self.cluster = cluster
        self.seen: set[str] = set()
        """The topics that the job has known to be there."""
        self._connection: Admin | None = None
        self._connecting = threading.Lock()
        self._doubts = defaultdict[str, Doubt](lambda: Doubt(cluster.propagation_ms() / 1000))

    def partitions(self, topics: Sequence[str]) -> dict[Partition, str]:
        """Every partition, with the id of its topic."""
        admin = self.connect(reach=topics[0])
        found: dict[Partition, str] = {}
        for topic, description in self._wait(admin, ask_topics(admin, topics, TIMEOUT_S)).items():
            self.found(topic)
            topic_id = take_id(description)
            found |= {Partition(topic, it.id): topic_id for it in description.partitions}
        return dict(sorted(found.items()))

    def offsets(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Offset]:
        """The first offset at or after a time, or -1. `LATEST` stops at an open transaction."""
        if not partitions:
            return {}
        admin = self.connect(reach=min(partitions).topic)
        answers = self._wait(admin, ask_offsets(admin, partitions, time_ms))
        return {at: Offset(answer.offset, answer.leader_epoch) for at, answer in answers.items()}

    def connect(self, *, reach: str | None = None) -> Admin:
        """With `reach`, a new client first waits for a broker to speak of that topic."""
        with self._connecting:
            if (admin := self._connection) is None:
                admin = Connection(
                    self.cluster, AdminClient, fixed={"allow.auto.create.topics": False}
                )
                with ExitStack() as on_error:
                    on_error.callback(admin.close)
                    if reach:
                        admin.reach(reach)
                    on_error.pop_all()
                self._connection = admin
            return admin

    def disconnect(self) -> None:
        admin, self._connection = self._connection, None
        if admin:
            admin.close()

    def found(self, topic: str) -> None:
        self.seen.add(topic)
        self._doubts.pop(topic, None)

    def explain(self, admin: Admin, topic: str, error: KafkaError) -> Exception:
        """What to raise for a question about `topic` that failed."""
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            fatal = denied(topic)
        elif error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            fatal = ConnectorError(
                f'Kafka at {admin.servers} has no topic "{topic}": create it, or check the name'
            )
        else:
            why = admin.describe(admin.last_error or error)
            if error.code() < 0:  # librdkafka's own codes are negative: no broker said this.
                return TransientError(f"no Kafka broker answers at {admin.servers}: {why}")
            return TransientError(
                f'Kafka at {admin.servers} did not describe topic "{topic}": {why}'
            )
        return self._doubts[topic].weigh(fatal) if topic in self.seen else fatal

    def _wait(self, admin: Admin, asked: Mapping[K, Future[Any]]) -> dict[K, Any]:
        wait(asked.values(), 2 * TIMEOUT_S)
        admin.client.poll(0)
        for subject, future in asked.items():
            if error := error_of(future):
                # The client would go on asking the same broker, which may be stale or hung.
                self.disconnect()
                if isinstance(subject, str):
                    raise self.explain(admin, subject, error)
                raise TransientError(
                    f"the leader of Kafka partition {subject.split_id} did not give its offsets: "
                    f"{admin.describe(error)}"
                )
        admin.clear_error()
        return {subject: future.result() for subject, future in asked.items()}


def ask_topics(admin: Admin, topics: Collection[str], timeout_s: float) -> dict[str, Future[Any]]:
    names = TopicCollection(list(topics))
    return dict(admin.client.describe_topics(names, request_timeout=timeout_s))


def ask_offsets(
    admin: Admin, partitions: Collection[Partition], time_ms: int
) -> dict[Partition, Future[Any]]:
    """The answers come together, so one leader that hangs holds back those of the others."""
    asked = admin.client.list_offsets(
        {TopicPartition(*partition): OffsetSpec.for_timestamp(time_ms) for partition in partitions},
        isolation_level=IsolationLevel.READ_COMMITTED,
        request_timeout=TIMEOUT_S,
    )
    return {Partition(at.topic, at.partition): future for at, future in asked.items()}


def error_of(future: Future[Any]) -> KafkaError | None:
    """Never raises the error: its traceback would keep the client alive in a cycle."""
    if not future.done():
        return KafkaError(KafkaError._TIMED_OUT)
    if (failure := future.exception()) is None:
        return None
    if isinstance(failure, KafkaException) and isinstance(failure.args[0], KafkaError):
        return failure.args[0]
    return KafkaError(KafkaError._FAIL, str(failure))
