"""A consumer whose partitions we assign ourselves, and the meaning of what it returns."""

from collections.abc import Mapping
from itertools import compress, count

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from streamlet import TransientError
from streamlet.connector import ConnectorError
from streamlet_kafka._client import ClusterConfig, Connection
from streamlet_kafka._source.inbox import PartitionInbox, offset_of
from streamlet_kafka._source.positions import Partition, Position
from streamlet_kafka._source.topics import denied

BATCH_MESSAGES = 2000
"""Few enough to stay in the CPU's cache while they are sorted into inboxes."""
LINGER_S = 0.005
"""How long a short batch waits to grow. Each batch costs a chunk for each partition in it."""

_DEFAULTS = {
    "group.id": "streamlet-reader",  # librdkafka needs one, but this consumer never joins it.
    "check.crcs": True,
    "fetch.max.bytes": 4 * 2**20,
    "queued.max.messages.kbytes": 8 * 1024,
    "queued.min.messages": 20_000,
    # librdkafka's own values would leave a full queue, or a new partition, waiting for a second.
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.refresh.interval.ms": 10_000,
    "socket.timeout.ms": 30_000,
}
_FIXED = {
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
}
_UNREADABLE = {
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.MSG_SIZE_TOO_LARGE,
}


def connect(cluster: ClusterConfig) -> Connection[Consumer]:
    defaults = dict(_DEFAULTS)
    if "message.max.bytes" in cluster.config:  # librdkafka refuses a fetch smaller than this.
        del defaults["fetch.max.bytes"]
    return Connection(cluster, Consumer, defaults=defaults, fixed=_FIXED)


def place(partition: Partition, position: Position) -> TopicPartition:
    """On a `seek` to it, librdkafka first asks the leader whether the log was cut before it."""
    offset = OFFSET_BEGINNING if position.offset is None else position.offset
    epoch = -1 if position.leader_epoch is None else position.leader_epoch
    return TopicPartition(*partition, offset, leader_epoch=epoch)


class AssignedConsumer:
    """Fills inboxes. It accepts messages of a later leader only from a log that was not cut.

    A cut log goes on under a higher leader epoch. librdkafka does not look for a cut when a
    partition is assigned, but it does on a seek. So when the epoch rises, we seek to where we are.
    """

    def __init__(self, cluster: ClusterConfig) -> None:
        self._connection = connect(cluster)
        self._client = self._connection.client
        self.assigned: dict[Partition, PartitionInbox] = {}
        self._to_check: dict[Partition, int] = {}
        self._checked: dict[Partition, int] = {}
        """For each partition, the epoch that caused its last seek."""

    def assign(self, wanted: Mapping[Partition, PartitionInbox]) -> None:
        """Fetch these partitions and no others. Each new one starts where its inbox ends."""
        self.unassign(*(at for at, inbox in self.assigned.items() if wanted.get(at) is not inbox))
        if new := {at: inbox for at, inbox in wanted.items() if at not in self.assigned}:
            self._client.incremental_assign([place(at, new[at].fetched_to) for at in new])
            self.assigned |= new

    def unassign(self, *partitions: Partition) -> None:
        """Whatever librdkafka has fetched for them is discarded."""
        if old := [TopicPartition(*at) for at in partitions if self.assigned.pop(at, None)]:
            self._client.incremental_unassign(old)
        for partition in partitions:
            self._to_check.pop(partition, None)
            self._checked.pop(partition, None)

    def consume(self) -> list[Message]:
        while self._to_check:
            self._check_log(*self._to_check.popitem())
        return self._client.consume(BATCH_MESSAGES, LINGER_S)

    def fill(self, inbox: PartitionInbox, messages: list[Message]) -> None:
        """Put one partition's messages in its inbox. Some stand for its end, or for an error."""
        start = 0
        for end in [*compress(count(), map(Message.error, messages)), len(messages)]:
            if start < end and self._accepts(inbox, messages[end - 1].leader_epoch()):
                inbox.add(messages[start:end], self._end_offset(inbox.partition))
            if end < len(messages) and inbox.wanted and (error := messages[end].error()):
                if error.code() == KafkaError._PARTITION_EOF:
                    self._reach_end(inbox, offset_of(messages[end]))
                else:
                    # librdkafka goes on past a batch that it cannot read. We must not.
                    inbox.interrupt(self._explain(inbox, error))
            start = end + 1
        if not inbox.wanted:
            self.unassign(inbox.partition)

    def last_error(self) -> str | None:
        """What librdkafka has complained of since the last call. It retries by itself."""
        error = self._connection.last_error
        self._connection.clear_error()
        return self._connection.describe(error) if error else None

    def close(self) -> None:
        self._client.close()

    def _accepts(self, inbox: PartitionInbox, epoch: int | None) -> bool:
        partition, epoch_so_far = inbox.partition, inbox.fetched_to.leader_epoch
        if not inbox.wanted or partition in self._to_check:
            return False
        if epoch is None or epoch_so_far is None:
            return True
        if epoch > max(epoch_so_far, self._checked.get(partition, -1)):
            self._to_check[partition] = epoch
        return partition not in self._to_check

    def _check_log(self, partition: Partition, epoch: int) -> None:
        """Whatever comes after the seek has passed the check. A cut comes as an error."""
        inbox = self.assigned[partition]
        try:
            self._client.seek(place(partition, inbox.fetched_to))
            self._checked[partition] = epoch
        except KafkaException:  # librdkafka has stopped fetching the partition meanwhile.
            self.unassign(partition)
            self.assign({**self.assigned, partition: inbox})

    def _reach_end(self, inbox: PartitionInbox, offset: int) -> None:
        epoch = inbox.fetched_to.leader_epoch
        if offset != inbox.fetched_to.offset:
            # We never see transaction markers, but librdkafka's position has the last one's epoch.
            [reached] = self._client.position([TopicPartition(*inbox.partition)])
            epoch = reached.leader_epoch if reached.offset >= offset else None
        if self._accepts(inbox, epoch):
            inbox.reach_end(offset, epoch)

    def _end_offset(self, partition: Partition) -> int:
        """As of the latest fetch, which librdkafka notes before it hands the messages over."""
        return self._client.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]

    def _explain(self, inbox: PartitionInbox, error: KafkaError) -> Exception:
        offset = inbox.fetched_to.offset
        start = "its start" if offset is None else f"offset {offset}"
        where = f"partition {inbox.partition.split_id} from {start}"
        why = self._connection.describe(error)
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            fatal = denied(inbox.partition.topic)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET and offset is not None:
            fatal = ConnectorError(
                f"Kafka no longer holds {where} as the job knew it, so records were lost: "
                f"{why}; to go on without them, submit again with --allow-gap"
            )
        elif error.code() in _UNREADABLE:
            fatal = ConnectorError(f"cannot read Kafka {where}: {why}")
        else:
            return TransientError(f"cannot read Kafka {where}: {why}")
        return inbox.doubt.weigh(fatal)
