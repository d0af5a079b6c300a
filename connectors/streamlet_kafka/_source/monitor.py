"""Asks Kafka, beside the consumer, what the consumer does not tell: it retries in silence."""

import time
from collections.abc import Collection

from streamlet import TransientError
from streamlet_kafka._client import ClusterConfig
from streamlet_kafka._source.inbox import PartitionInbox
from streamlet_kafka._source.leader_check import LeaderCheck
from streamlet_kafka._source.topic_check import TopicCheck
from streamlet_kafka._source.topics import Admin, MetadataClient

SCAN_EVERY_S = 0.25
RECONNECT_EVERY_S = 1.0


class Monitor:
    """Runs the checks on the fetcher's thread, with one admin client. `poll` never blocks."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self._metadata = MetadataClient(cluster)
        self.topics = TopicCheck(self._metadata)
        self.leaders = LeaderCheck()
        self._admin: Admin | None = None
        self._no_login: TransientError | None = None
        self._connect_at = self._scan_at = 0.0

    def connect(self) -> None:
        """Call it before `poll`, without the fetcher's lock: it may run the user's callbacks."""
        # An admin client keeps to the brokers that it chose, even after they hang or are replaced.
        is_stale = self._admin is None or self.topics.is_stale or self.leaders.is_stale
        if is_stale and time.monotonic() >= self._connect_at:
            self.close()
            self.topics.forget_questions()
            self.leaders.forget_questions()
            try:
                self._admin, self._no_login = self._metadata.connect(), None
            except TransientError as error:
                self._no_login = TransientError(str(error))
            self._connect_at = time.monotonic() + RECONNECT_EVERY_S
        if self._admin:
            self._admin.client.poll(0)

    def poll(
        self, inboxes: Collection[PartitionInbox], *, has_room: bool, is_busy: bool
    ) -> list[PartitionInbox]:
        """Return the inboxes that have news."""
        changed = self.topics.poll(self._admin, inboxes, is_busy) if self._admin else []
        if (now := time.monotonic()) < self._scan_at:
            return changed
        self._scan_at = now + SCAN_EVERY_S
        if self._admin:
            changed += self.leaders.poll(self._admin, inboxes, self.topics.leaders, has_room)
        for inbox in inboxes:
            inbox.trouble = (
                self._no_login or self.topics.trouble(inbox) or self.leaders.trouble(inbox)
            )
            if inbox.trouble:
                changed.append(inbox)
        return changed

    def close(self) -> None:
        self._admin = None
        self._metadata.disconnect()
