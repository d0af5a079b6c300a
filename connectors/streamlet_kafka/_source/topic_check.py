"""Confirms that fetched messages came from the topic that their position names."""

import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import Node

from streamlet import TransientError
from streamlet.connector import ConnectorError
from streamlet_kafka._doubt import CONFIRM_S
from streamlet_kafka._source.gaps import replacement
from streamlet_kafka._source.inbox import PartitionInbox
from streamlet_kafka._source.leader_check import SILENT_S
from streamlet_kafka._source.positions import Partition
from streamlet_kafka._source.topic_ids import take_id
from streamlet_kafka._source.topics import TIMEOUT_S, Admin, MetadataClient, ask_topics, error_of

ASK_EVERY_S = 1.0
PROMPT_ANSWER_S = 0.01
"""How long the fetcher stops for an answer, so that it hears of it at once."""
BUSY_PAUSE_S = 0.05
"""Between questions while the job has confirmed messages enough to go on with."""
LEAST_PAUSE_S = 0.005
PAUSE_PER_PARTITION_S = 0.0001
"""Between questions while messages wait. An answer lists every partition, so large ones cost."""
PAUSE_IN_DOUBT_S = 0.25
FIRST_TIMEOUT_S = 1.0
"""Every partition waits for the answer, so a hung broker is given up soon. Each failure doubles
the timeout, so that a slow link still gets through."""


class TopicCheck:
    """Describes the topics, one question at a time. That also shows who leads each partition."""

    def __init__(self, metadata: MetadataClient) -> None:
        self.unconfirmed: set[PartitionInbox] = set()
        self.leaders: dict[Partition, Node | None] = {}
        self.is_stale = False
        """The last answer was bad news, or none, so another broker should be asked."""
        self._metadata = metadata
        self._asked: dict[str, Future[Any]] = {}
        self._asked_at = 0.0
        self._timeout_s = FIRST_TIMEOUT_S
        self._is_far = False
        """The last answer took far longer than the fetcher would stop for."""
        self._ids: dict[str, str] = {}
        self._settled_at: dict[str, float] = {}
        """From when a topic's latest id is believed."""
        self._errors: dict[str, Exception] = {}
        self._failing_since: dict[str, float] = {}

    def poll(
        self, admin: Admin, inboxes: Collection[PartitionInbox], is_busy: bool
    ) -> list[PartitionInbox]:
        """Return the inboxes whose messages have just been confirmed."""
        confirmed = []
        is_overdue = time.monotonic() - self._asked_at > 2 * self._timeout_s
        if self._asked and (is_overdue or all(map(Future.done, self._asked.values()))):
            confirmed = self._confirm(self._read_answers(admin, inboxes))
            self.unconfirmed.intersection_update(inboxes)
        is_due = time.monotonic() >= self._asked_at + self._pause_s(is_busy)
        if inboxes and is_due and not self._asked:
            topics = {inbox.partition.topic for inbox in inboxes}
            self._metadata.seen |= topics
            self._asked_at = time.monotonic()
            self._asked = ask_topics(admin, topics, self._timeout_s)
        return confirmed

    def await_answer(self) -> bool:
        """Wait, for a moment only, if messages need the answer to a question just asked."""
        left_s = self._asked_at + PROMPT_ANSWER_S - time.monotonic()
        if not (self._asked and self.unconfirmed) or self._is_far or left_s <= 0:
            return False
        return not wait(self._asked.values(), left_s).not_done

    def trouble(self, inbox: PartitionInbox) -> Exception | None:
        topic = inbox.partition.topic
        if error := self._errors.get(topic):
            is_brief = time.monotonic() - self._failing_since[topic] < SILENT_S
            return None if is_brief and isinstance(error, TransientError) else error
        if self._is_settled(topic) and not self._matches(inbox):
            return ConnectorError(f"{replacement(topic)}: submit the job again with --allow-gap")
        return None

    def forget_questions(self) -> None:
        self._asked, self.is_stale = {}, False

    def _pause_s(self, is_busy: bool) -> float:
        if self.is_stale or self._errors:
            return PAUSE_IN_DOUBT_S
        if self.unconfirmed:
            least_s = BUSY_PAUSE_S if is_busy else LEAST_PAUSE_S
            return max(least_s, PAUSE_PER_PARTITION_S * len(self.leaders))
        return ASK_EVERY_S

    def _read_answers(self, admin: Admin, inboxes: Collection[PartitionInbox]) -> set[str]:
        """Return the topics that were described."""
        asked, self._asked = self._asked, {}
        described = set()
        for topic, future in asked.items():
            if error := error_of(future):
                self._errors[topic] = self._metadata.explain(admin, topic, error)
                self._failing_since.setdefault(topic, self._asked_at)
                continue
            described.add(topic)
            self._metadata.found(topic)
            self._errors.pop(topic, None)
            self._failing_since.pop(topic, None)
            description = future.result()
            self.leaders |= {Partition(topic, it.id): it.leader for it in description.partitions}
            self._note_id(topic, take_id(description), inboxes)
        if described:
            admin.clear_error()
        self.is_stale |= len(described) < len(asked)
        took_s = time.monotonic() - self._asked_at
        self._is_far = took_s > 2 * PROMPT_ANSWER_S
        self._timeout_s = min(TIMEOUT_S, max(FIRST_TIMEOUT_S, 2 * took_s))
        return described

    def _note_id(self, topic: str, topic_id: str, inboxes: Collection[PartitionInbox]) -> None:
        """Brokers may disagree, so a change of id is believed only once it has lasted."""
        if topic not in self._ids:
            expected = (it.fetched_to.topic_id for it in inboxes if it.partition.topic == topic)
            self._ids[topic] = next(filter(None, expected), topic_id)
        if topic_id != self._ids[topic]:
            self._ids[topic] = topic_id
            self._settled_at[topic] = self._asked_at + CONFIRM_S
        if self._asked_at >= self._settled_at.get(topic, 0):
            self._settled_at.pop(topic, None)
        else:
            self.is_stale = True

    def _confirm(self, described: set[str]) -> list[PartitionInbox]:
        confirmed = [
            inbox
            for inbox in self.unconfirmed
            if inbox.partition.topic in described
            and self._is_settled(inbox.partition.topic)
            and self._matches(inbox)
        ]
        for inbox in confirmed:
            inbox.confirmed_at = self._asked_at
        self.unconfirmed -= {inbox for inbox in confirmed if inbox.is_confirmed()}
        return confirmed

    def _is_settled(self, topic: str) -> bool:
        return topic in self._ids and topic not in self._settled_at

    def _matches(self, inbox: PartitionInbox) -> bool:
        return inbox.fetched_to.topic_id in ("", self._ids[inbox.partition.topic])
