"""One consumer and one thread for all the partitions that a worker reads."""

import contextlib
import threading
import time
from collections.abc import Callable
from itertools import groupby

from confluent_kafka import Message

from streamlet import TransientError
from streamlet_kafka._client import ClusterConfig
from streamlet_kafka._source.consumer import LINGER_S, AssignedConsumer
from streamlet_kafka._source.inbox import PartitionInbox, Taken
from streamlet_kafka._source.monitor import Monitor
from streamlet_kafka._source.positions import Partition

MAX_BUFFERED_BYTES = 16 * 2**20
STUCK_S = 0.05
CLOSE_TIMEOUT_S = 2.0


class SharedFetcher:
    """Fills inboxes until they hold `MAX_BUFFERED_BYTES`. It closes with its last inbox.

    Only its own thread touches the consumer, so nothing fetched outlives a change of assignment.
    """

    def __init__(self, cluster: ClusterConfig, first: PartitionInbox) -> None:
        self._cluster = cluster
        self._consumer = AssignedConsumer(cluster)
        self._monitor = Monitor(cluster)
        self._inboxes = {first.partition: first}
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)
        self._waiting: dict[PartitionInbox, Callable[[], None]] = {}
        self._reassign = True
        self._size_bytes = 0
        self._starved: tuple[float, float] | None = None
        """When the first and the last read came back empty, since one found anything."""
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="kafka-fetcher", daemon=True)
        self._thread.start()

    @property
    def closed(self) -> bool:
        return not self._inboxes

    def add(self, inbox: PartitionInbox) -> bool:
        with self._lock:
            if self.closed or inbox.partition in self._inboxes:
                return False
            self._inboxes[inbox.partition] = inbox
            self._reassign = True
            return True

    def remove(self, inbox: PartitionInbox) -> None:
        with self._lock:
            if self._inboxes.get(inbox.partition) is not inbox:
                return
            del self._inboxes[inbox.partition]
            self._waiting.pop(inbox, None)
            self._size_bytes -= inbox.size_bytes
            self._reassign = True
            self._room.notify()
            was_last = self.closed
        if was_last:
            self._thread.join(CLOSE_TIMEOUT_S)

    def take(self, inbox: PartitionInbox) -> Taken:
        with self._lock:
            if self._failure:
                raise self._failure
            size_before, was_wanted = inbox.size_bytes, inbox.wanted
            taken = inbox.take()
            self._reassign |= inbox.wanted != was_wanted
            if inbox.size_bytes < size_before:
                self._size_bytes -= size_before - inbox.size_bytes
                self._starved = None
                self._room.notify()
            else:
                now = time.monotonic()
                self._starved = self._starved[0] if self._starved else now, now
            return taken

    def notify_of_news(self, inbox: PartitionInbox, notify: Callable[[], None]) -> None:
        """Call `notify` once, when `take` may have something new to say."""
        with self._lock:
            self._waiting[inbox] = notify
            if inbox.has_news() or self._failure:
                self._wake(inbox)

    def _run(self) -> None:
        try:
            while not self.closed:
                self._assign()
                if has_room := self._wait_for_room():
                    self._route(self._consumer.consume())
                self._check_brokers(has_room)
                if self._monitor.topics.await_answer():
                    self._check_brokers(has_room)
        except Exception as error:
            with self._lock:
                self._failure = error
                self._wake(*self._waiting)
        finally:
            self._consumer.close()
            self._monitor.close()

    def _assign(self) -> None:
        with self._lock:
            if not self._reassign:
                return
            self._reassign = False
            wanted = {at: inbox for at, inbox in self._inboxes.items() if inbox.wanted}
        self._consumer.assign(wanted)

    def _wait_for_room(self) -> bool:
        with self._lock:
            is_confirming = bool(self._monitor.topics.unconfirmed)
            wait_s = LINGER_S if is_confirming else STUCK_S
            if self._room.wait_for(lambda: self._size_bytes < MAX_BUFFERED_BYTES, wait_s):
                return True
            if is_confirming:  # Reads come back empty because they wait for the monitor.
                self._starved = None
                return False
            # Either the whole job is slow, and the buffer may stay full, or it is leaving some
            # partitions unread, and their messages keep the others' out. Only then does it go on
            # reading the empty ones.
            if self._starved and self._starved[1] - self._starved[0] >= STUCK_S / 2:
                self._shed()
            self._wake(*self._waiting)
            return False

    def _shed(self) -> None:
        while self._size_bytes > MAX_BUFFERED_BYTES // 2:
            fullest = max(self._inboxes.values(), key=lambda inbox: inbox.size_bytes)
            self._size_bytes -= fullest.size_bytes
            fullest.shed()
            self._size_bytes += fullest.size_bytes
            self._consumer.unassign(fullest.partition)

    def _route(self, messages: list[Message]) -> None:
        """A fetch brings each partition's messages together, so they move a run at a time."""
        for _, of_topic in groupby(messages, Message.topic):
            for _, of_partition in groupby(of_topic, Message.partition):
                run = list(of_partition)
                with self._lock:
                    self._deliver(Partition.of_message(run[0]), run)

    def _deliver(self, partition: Partition, run: list[Message]) -> None:
        inbox = self._consumer.assigned.get(partition)
        if inbox is None or self._inboxes.get(partition) is not inbox:
            return
        self._size_bytes -= inbox.size_bytes
        self._consumer.fill(inbox, run)
        self._size_bytes += inbox.size_bytes
        if inbox.is_confirmed():
            self._wake(inbox)
        else:
            self._monitor.topics.unconfirmed.add(inbox)

    def _check_brokers(self, has_room: bool) -> None:
        self._monitor.connect()
        if error := self._consumer.last_error():
            self._monitor.leaders.note_consumer_error(error)
        with self._lock:
            inboxes = self._inboxes.values()
            waiting_bytes = sum(inbox.size_bytes for inbox in self._monitor.topics.unconfirmed)
            is_busy = self._size_bytes - waiting_bytes > MAX_BUFFERED_BYTES // 4
            # If reads come back empty, what is buffered belongs to partitions that are paused.
            is_busy &= self._starved is None
            self._wake(*self._monitor.poll(inboxes, has_room=has_room, is_busy=is_busy))
        if self._monitor.leaders.has_moved:
            self._monitor.leaders.has_moved = False
            self._replace_consumer()

    def _replace_consumer(self) -> None:
        """librdkafka may go on waiting for an old leader that hangs, and ask it who leads now."""
        with self._lock:
            for inbox in self._inboxes.values():
                inbox.lose_contact()
            self._reassign = True
        self._consumer.assign({})
        with contextlib.suppress(TransientError):  # With no token to log in, the old one must do.
            old, self._consumer = self._consumer, AssignedConsumer(self._cluster)
            old.close()

    def _wake(self, *inboxes: PartitionInbox) -> None:
        for inbox in inboxes:
            if notify := self._waiting.pop(inbox, None):
                notify()
