"""One partition's fetched messages, until they are read. No I/O; the fetcher's lock guards it."""

import time
from bisect import bisect_left
from collections import deque
from typing import NamedTuple, cast

from confluent_kafka import Message

from streamlet_kafka._doubt import Doubt
from streamlet_kafka._source.headers import headers_of
from streamlet_kafka._source.positions import Partition, Position

MAX_CHUNK_BYTES = 4 * 2**20
MESSAGE_BYTES = 300
"""About what Python needs for a message, apart from its key, value and headers."""
SAMPLE_EVERY = 128
RECENT_S = 2.0
"""A partition is caught up only on word from its leader that is no older than this."""


class Taken(NamedTuple):
    messages: list[Message]
    position: Position
    caught_up: bool
    stopped: bool


class _Fetched(NamedTuple):
    """Messages that follow each other. There are none where only the position has moved."""

    messages: list[Message]
    size_bytes: int
    after: Position
    at_end: bool
    fetched_at: float


def offset_of(message: Message) -> int:
    return cast(int, message.offset())


def _estimate_bytes(run: list[Message]) -> int:
    """Values are counted. Keys and headers cost more to look at, so a sample stands for them."""
    if not run:
        return MESSAGE_BYTES  # Or an unread partition could hold any number of empty runs.
    sample = run[::SAMPLE_EVERY]
    sampled_bytes = sum(len(message.key() or b"") + _header_bytes(message) for message in sample)
    return sum(map(len, run)) + len(run) * (MESSAGE_BYTES + sampled_bytes // len(sample))


def _header_bytes(message: Message) -> int:
    return sum(len(name) + len(value or b"") for name, value in headers_of(message))


class PartitionInbox:
    """The consumer fills it, the monitor confirms what it holds, and a reader takes that.

    A message does not say which topic id it came from, and librdkafka follows a name to a new
    topic in silence. So nothing is taken until Kafka, asked after the fetch, gave the same id.
    """

    def __init__(self, partition: Partition, position: Position, stop: int | None) -> None:
        self.partition = partition
        self.stop = stop
        self.fetched_to = position
        """Where fetching goes on: everything before it is here, or was read."""
        self.size_bytes = 0
        self.wanted = not self._at_stop()
        """The partition is to be fetched. It becomes so again when the inbox has been emptied."""
        self.fetched_at = self.heard_at = self.confirmed_at = time.monotonic()
        """When a fetch last brought something; when the leader last sent something or said that
        there is nothing to send; and when the last question about the topic's id was asked."""
        self.trouble: Exception | None = None
        """Why nothing comes. Every read that finds nothing raises it, for as long as it is set."""
        self.doubt = Doubt()
        self._read_to = position
        self._runs: deque[_Fetched] = deque()
        self._at_end = self._is_served = False
        self._error: Exception | None = None

    def add(self, run: list[Message], end_offset: int) -> None:
        """Take in messages that follow each other, from a partition that ends at `end_offset`."""
        offset, epoch = offset_of(run[-1]) + 1, run[-1].leader_epoch()
        if self.stop is not None and offset > self.stop:
            run = run[: bisect_left(run, self.stop, key=offset_of)]
        self._append(run, offset, epoch, at_end=offset >= end_offset)

    def reach_end(self, offset: int, leader_epoch: int | None) -> None:
        """No record is left before `offset`, though markers and compacted gaps may be."""
        self._append([], offset, leader_epoch, at_end=True)

    def hear_of_end(self, offset: int, asked_at: float) -> None:
        """The leader's answer to where the partition ends.

        It counts only while fetches are served, or the next record would wait unseen.
        """
        if self._is_served and self.fetched_to.offset is not None and asked_at > self.fetched_at:
            self._at_end = offset <= self.fetched_to.offset
            if self._at_end:
                self.heard_at = asked_at

    def lose_contact(self) -> None:
        """The partition is not caught up until a fetch has found its end again."""
        self._at_end = self._is_served = False

    def interrupt(self, error: Exception | None = None) -> None:
        """Stop fetching until all that is here, and then `error`, has been read."""
        self.lose_contact()
        self.wanted = False
        self._error = error or self._error

    def shed(self) -> None:
        """Drop the newest messages, to fetch them again later."""
        self.size_bytes -= self._runs.pop().size_bytes
        self.fetched_to = self._runs[-1].after if self._runs else self._read_to
        self.interrupt()

    def is_confirmed(self) -> bool:
        return not self._runs or self._runs[-1].fetched_at < self.confirmed_at

    def has_news(self) -> bool:
        return self._can_take() if self._runs else not self.wanted

    def take(self) -> Taken:
        if self._error and not self._runs:
            error, self._error = self._error, None
            raise error
        if self.trouble and not self._can_take():
            raise self.trouble.with_traceback(None)
        messages: list[Message] = []
        size_before, at_end = self.size_bytes, False
        while self._can_take() and size_before - self.size_bytes < MAX_CHUNK_BYTES:
            run = self._runs.popleft()
            messages += run.messages
            self.size_bytes -= run.size_bytes
            self._read_to, at_end = run.after, run.at_end
        if self._can_take() or self._error:
            return Taken(messages, self._read_to, caught_up=False, stopped=False)
        is_recent = time.monotonic() - self.heard_at < RECENT_S
        if self._runs:  # In a steady flow, the newest messages always wait to be confirmed.
            caught_up = bool(messages) and at_end and is_recent
            return Taken(messages, self._read_to, caught_up, stopped=False)
        self.wanted = not self._at_stop()
        return Taken(messages, self._read_to, self._at_end and is_recent, self._at_stop())

    def _append(self, run: list[Message], offset: int, epoch: int | None, *, at_end: bool) -> None:
        offset = offset if self.stop is None else min(offset, self.stop)
        self.fetched_at = self.heard_at = time.monotonic()
        self._at_end, self._is_served = at_end, True
        self.doubt.clear()
        if offset != self.fetched_to.offset:
            self.fetched_to = Position(offset, self.fetched_to.topic_id, epoch)
            size_bytes = _estimate_bytes(run)
            self._runs.append(_Fetched(run, size_bytes, self.fetched_to, at_end, self.fetched_at))
            self.size_bytes += size_bytes
        self.wanted = not self._at_stop()

    def _can_take(self) -> bool:
        return bool(self._runs) and self._runs[0].fetched_at < self.confirmed_at

    def _at_stop(self) -> bool:
        return self.stop is not None and (self.fetched_to.offset or 0) >= self.stop
