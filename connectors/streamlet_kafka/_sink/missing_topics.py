"""Whether a topic is really missing. A broker that has just restarted can deny knowing it."""

from concurrent.futures import Future
from functools import partial

from confluent_kafka import KafkaException

from streamlet import TransientError
from streamlet.connector import SinkContext
from streamlet_kafka._sink.rejections import NO_TOPIC, Rejection
from streamlet_kafka._sink.sender import Sender

LOOKUP_INTERVAL_S = 0.25
LOOKUP_TIMEOUT_S = 5.0
REMEMBER_S = 300.0
"""A topic that was missing so recently, and still is, need not stay missing all over again."""


class MissingTopics:
    """Holds the messages that failed for want of a topic, and asks for its metadata meanwhile.

    The writer calls `hold` for each such message, and `poll` each time that it is polled itself.
    """

    def __init__(self, sender: Sender, context: SinkContext) -> None:
        self._sender = sender
        self._context = context
        self._held: list[Rejection] = []
        self._lookup: Future[dict[str, bool | None]] | None = None
        self._covered = 0
        """How many messages were held when the look began. Its answer is too old for the rest."""
        self._next_lookup_at = 0.0

    def hold(self, rejection: Rejection) -> None:
        self._held.append(rejection)

    def poll(self) -> tuple[list[Rejection], list[Rejection]]:
        """The messages whose topic is there after all, and those whose topic stayed missing."""
        if self._lookup and self._lookup.done():
            exists, self._lookup = self._lookup.result(), None
            return self._release(exists)
        if self._held and not self._lookup and self._context.now() >= self._next_lookup_at:
            self._covered = len(self._held)
            topics = {rejection.topic for rejection in self._held}
            self._lookup = self._context.call(partial(self._look_up, topics))
        return [], []

    def explain(self) -> str | None:
        if not self._held:
            return None
        return f'Kafka says that it has no topic "{self._held[0].topic}": waiting to see if it does'

    def _look_up(self, topics: set[str]) -> dict[str, bool | None]:
        """Whether each topic exists, or None without an answer. It runs on an I/O thread.

        The producer takes note of the answers too, and so stops refusing a topic that is back.
        """
        exists: dict[str, bool | None] = dict.fromkeys(topics)
        try:
            for topic in topics:
                found = self._sender.connection.client.list_topics(topic, LOOKUP_TIMEOUT_S)
                error = found.topics[topic].error
                exists[topic] = not (error and error.code() in NO_TOPIC)
        except TransientError:  # The producer was replaced, which says nothing about the brokers.
            return {}
        except KafkaException:
            pass
        return exists

    def _release(self, exists: dict[str, bool | None]) -> tuple[list[Rejection], list[Rejection]]:
        now = self._context.now()
        self._next_lookup_at = now + LOOKUP_INTERVAL_S
        missing = {t: at for t, at in self._sender.missing.items() if now - at[1] < REMEMBER_S}
        self._sender.missing = missing
        gone = set()
        for topic, answer in exists.items():
            since, _ = missing.pop(topic, (now, now))
            if answer is False:
                missing[topic] = since, now
                if now - since >= self._sender.propagation_s:
                    gone.add(topic)
        covered, later = self._held[: self._covered], self._held[self._covered :]
        self._held = [r for r in covered if r.topic not in gone] + later
        found = [r for r in self._held if exists.get(r.topic)]
        self._held = [r for r in self._held if not exists.get(r.topic)]
        return found, [r for r in covered if r.topic in gone]
