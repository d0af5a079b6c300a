"""Reports checkpointed offsets to a consumer group, for lag tools. Nothing reads them back."""

import threading
import time
from collections.abc import Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamlet.connector import ConnectorError
from streamlet_kafka._client import ClusterConfig, Connection
from streamlet_kafka._source.positions import Partition, Position

COMMIT_TIMEOUT_S = 6.0
_SETTINGS = {
    "enable.auto.commit": False,
    # With no membership, these only limit how long a commit waits for a broker that is away.
    "session.timeout.ms": 3000,
    "socket.timeout.ms": 3000,
    "group.protocol": "classic",
}
_READ_ON_THE_GROUP = "Read on the group (with MSK's IAM, AlterGroup and DescribeGroup)"
_FIXES = {
    KafkaError.GROUP_AUTHORIZATION_FAILED: f"give the user an ACL that allows {_READ_ON_THE_GROUP}",
    KafkaError._WAIT_COORD: f"if Kafka is up, check that an ACL allows {_READ_ON_THE_GROUP}",
    KafkaError.UNKNOWN_MEMBER_ID: "other consumers are in the group, so set another group.id",
}


class _Outcome:
    """The consumer's `on_commit`. Holding no client, it lets one be freed at once."""

    is_known = False
    error: KafkaError | None = None

    def __call__(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        self.error = error or next((each.error for each in offsets if each.error), None)
        self.is_known = True


class Group:
    """The coordinator calls `report` after each checkpoint. It never joins the group."""

    default_name = "streamlet"

    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._connection: Connection[Consumer] | None = None
        self._outcome = _Outcome()
        self._busy = threading.Lock()

    def report(self, positions: Mapping[str, Position]) -> None:
        offsets = [
            TopicPartition(*Partition.of(split_id), position.offset)
            for split_id, position in positions.items()
            if position.offset is not None
        ]
        if not offsets:
            return
        name = self._cluster.config.get("group.id", self.default_name)
        with self._busy:
            own = {**_SETTINGS, "group.id": name, "on_commit": self._outcome}
            connection = self._connection or Connection(self._cluster, Consumer, fixed=own)
            self._connection = connection
            try:
                error = self._commit(connection, offsets)
            finally:
                if not self._outcome.is_known:
                    self._connection = None
                    connection.close(wait=False)
        if error:
            fix = _FIXES.get(error.code(), "the next checkpoint tries again")
            raise ConnectorError(
                f'offsets were not reported to group "{name}", which only lag tools will notice: '
                f"{connection.describe(error)}; {fix}"
            )

    def _commit(
        self, connection: Connection[Consumer], offsets: list[TopicPartition]
    ) -> KafkaError | None:
        """A synchronous commit has no timeout, and a job's stop waits for this one."""
        self._outcome.is_known = False
        try:
            connection.client.commit(offsets=offsets, asynchronous=True)
        except KafkaException as failure:
            self._outcome(failure.args[0], [])
        deadline = time.monotonic() + COMMIT_TIMEOUT_S
        while not self._outcome.is_known and time.monotonic() < deadline:
            connection.client.consume(1000, 0.01)
        return self._outcome.error if self._outcome.is_known else KafkaError(KafkaError._TIMED_OUT)

    def close(self) -> None:
        with self._busy:
            if self._connection:
                self._connection.close()
            self._connection = None
