"""Reads a source's splits on I/O threads, into one queue that is bounded in bytes."""

import heapq
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from streamlet._api.errors import JobFailed, Restartable, describe, printable, report, user_lines
from streamlet._api.failures import backoff_s
from streamlet._api.sources import Chunk, Source, Split, SplitReader
from streamlet._api.times import BEFORE_TIME, format_duration
from streamlet._scheduler.tasks import WHEN_WOKEN, Host, Task, result_of, sleep, until

log = logging.getLogger("streamlet")

BUDGET_BYTES = 64 * 2**20
"""For chunks that wait in the queue, and for what the reads under way may bring."""
SLOW_BUDGET_BYTES = 64 * 2**20
"""For what slow reads may bring. They are counted apart, so that they keep no other waiting."""
SLOW_READ_S = 0.5
FULL_READ_BYTES = 8 * 2**20
QUIET_READ_BYTES = 2**20
STILL_QUIET_S = 5.0
RECORD_OVERHEAD_BYTES = 300
CHUNKS_AHEAD = 2
POLL_S = 0.1
WARN_EVERY_S = 30.0
READ_ANSWERS_S = 2.0
WAIT_ANSWERS_S = 10.0
"""How soon a read, and a wait, must return for their split to go on counting as caught up."""
HUNG_READ_S = 60.0


@dataclass(eq=False, slots=True)
class Feed:
    """One split on this worker. `position` and the fields after it speak of emitted records."""

    split: Split
    position: Any
    watermark: int = BEFORE_TIME
    records: int = 0
    last_record_at: float = 0.0
    caught_up: bool = False
    idle: bool = False
    ended: bool = False
    done: bool = False
    lag_s: float | None = None
    progress: float | None = None

    reader: SplitReader | None = None
    call: Future[Any] | None = None
    called_at: float = 0.0
    answer_by: float = WHEN_WOKEN
    slow: bool = False
    """Its last read was slow, so its next one starts in the slow budget."""
    reserved_bytes: int = 0
    fetched_to: Any = None
    queued: int = 0
    quiet: bool = False
    held: bool = False
    """Kept from reading by its own full queue, or by being ahead in event time."""
    errors: int = 0
    failing_for_s: float = 0.0
    error: str | None = None


@dataclass(slots=True)
class Fetched:
    feed: Feed
    chunk: Chunk
    size_bytes: int
    at: float
    emitted: int = 0


class Fetcher:
    """A state machine on the worker's thread. Only `Source` and `SplitReader` calls leave it."""

    def __init__(
        self,
        name: str,
        source: Source,
        host: Host,
        patience_s: float,
        is_ahead: Callable[[Feed], bool],
        rouse: Callable[[Feed], None],
    ) -> None:
        """`rouse` hears of a split that has records, or may have them unseen."""
        self.queue: deque[Fetched] = deque()
        self.open_feeds: dict[str, Feed] = {}
        self._name = name
        self._source = source
        self._host = host
        self._threads = host.threads()
        self._patience_s = patience_s
        self._is_ahead = is_ahead
        self._rouse = rouse
        self._unopened: deque[Feed] = deque()
        self._due: list[tuple[float, int, Feed]] = []
        self._order = count()
        self._returned: deque[Callable[[], None]] = deque()
        self._used_bytes = 0
        self._slow_bytes = 0
        self._prompt_reads: dict[Feed, None] = {}
        """Those under way that are not slow so far, oldest first."""
        self._slow_due: deque[Feed] = deque()
        self._warned_at = -WARN_EVERY_S

    def add(self, feed: Feed) -> None:
        self._unopened.append(feed)

    def finish_chunk(self) -> None:
        """The head of the queue is emitted in full."""
        fetched = self.queue.popleft()
        self._used_bytes -= fetched.size_bytes
        fetched.feed.queued -= 1
        if fetched.feed.done:
            del self.open_feeds[fetched.feed.split.id]
        self.reconsider(fetched.feed)
        self._host.wake()

    def reconsider(self, feed: Feed) -> None:
        if feed.held and not self._must_hold(feed):
            feed.held = False
            self._schedule(feed, 0)

    def run(self) -> Task[None]:
        most_open = self._source.max_open_splits or WHEN_WOKEN
        while True:
            while self._returned:
                self._returned.popleft()()
            while self._unopened and len(self.open_feeds) < most_open:
                feed = self._unopened.popleft()
                self.open_feeds[feed.split.id] = feed
                feed.last_record_at = self._host.now()
                self._schedule(feed, 0)
            yield self._start_reads()

    def watch_calls(self) -> Task[None]:
        """Checkpoints go on past a read that hangs, so their timeout would never notice it."""
        limit_s = max(self._patience_s, HUNG_READ_S)
        while True:
            yield from sleep(self._host, READ_ANSWERS_S / 2)
            now = self._host.now()
            for feed in self.open_feeds.values():
                if now > feed.answer_by:
                    self._rouse(feed)
                took_s = now - feed.called_at if feed.call else 0
                if took_s >= WAIT_ANSWERS_S:
                    read = f'source "{self._name}" has waited {format_duration(took_s)}'
                    feed.error = f"{read} for a read of {printable(feed.split.id)}"
                    if took_s >= limit_s:
                        raise Restartable(feed.error)

    def close(self) -> Task[None]:
        closing = []
        for feed in sorted(self.open_feeds.values(), key=lambda feed: feed.call is not None):
            yield from until(lambda: feed.call is None or feed.call.done())  # noqa: B023
            if feed.reader:
                closing.append(self._threads.call(feed.reader.close))
        for future in closing:
            yield from result_of(future)

    def _must_hold(self, feed: Feed) -> bool:
        return feed.queued >= CHUNKS_AHEAD or self._is_ahead(feed)

    def _schedule(self, feed: Feed, delay_s: float) -> None:
        due_at = self._host.now() + delay_s
        feed.answer_by = due_at + READ_ANSWERS_S
        heapq.heappush(self._due, (due_at, next(self._order), feed))

    def _start_reads(self) -> float:
        """Start the reads that are due and have room. Return when to try again."""
        now = self._host.now()
        look_again_at = self._set_slow_reads_aside(now)
        while self._due and self._due[0][0] <= now:
            due_at, _, feed = self._due[0]
            quiet = feed.quiet and now - due_at < STILL_QUIET_S
            feed.reserved_bytes = QUIET_READ_BYTES if quiet else FULL_READ_BYTES
            feed.held = self._must_hold(feed)
            if feed.held:
                self._rouse(feed)
            elif feed.slow:
                self._slow_due.append(feed)
            elif self._has_room(feed):
                self._used_bytes += feed.reserved_bytes
                self._prompt_reads[feed] = None
                self._call(feed, partial(self._read, feed), self._on_chunk)
                look_again_at = min(look_again_at, now + SLOW_READ_S)
            else:
                break
            heapq.heappop(self._due)
        else:
            look_again_at = self._due[0][0] if self._due else WHEN_WOKEN
        while self._slow_due and self._has_slow_room(feed := self._slow_due[0]):
            if not self._has_room(feed):
                break
            self._slow_bytes += self._slow_due.popleft().reserved_bytes
            self._call(feed, partial(self._read, feed), self._on_chunk)
        return look_again_at

    def _set_slow_reads_aside(self, now: float) -> float:
        """Move them to the slow budget. Return when the oldest of the rest will count as slow."""
        while feed := next(iter(self._prompt_reads), None):
            if now < feed.called_at + SLOW_READ_S:
                return feed.called_at + SLOW_READ_S
            if not self._has_slow_room(feed):
                break
            del self._prompt_reads[feed]
            self._used_bytes -= feed.reserved_bytes
            self._slow_bytes += feed.reserved_bytes
        return WHEN_WOKEN

    def _has_room(self, feed: Feed) -> bool:
        return self._used_bytes + feed.reserved_bytes <= BUDGET_BYTES

    def _has_slow_room(self, feed: Feed) -> bool:
        return self._slow_bytes + feed.reserved_bytes <= SLOW_BUDGET_BYTES

    def _release(self, feed: Feed) -> None:
        if feed in self._prompt_reads:
            del self._prompt_reads[feed]
            self._used_bytes -= feed.reserved_bytes
        else:
            self._slow_bytes -= feed.reserved_bytes
        feed.reserved_bytes = 0

    def _read(self, feed: Feed) -> Chunk:
        """Runs on an I/O thread."""
        if feed.reader is None:
            feed.reader = self._source.open(feed.split, feed.position)
        chunk = feed.reader.read()
        if chunk.ended or chunk.stopped:
            reader, feed.reader = feed.reader, None
            try:
                reader.close()
            except Exception as error:
                log.warning('source "%s" could not close a reader: %s', self._name, describe(error))
        return chunk

    def _call(
        self, feed: Feed, function: Callable[[], Any], then: Callable[[Feed, Any], None]
    ) -> None:
        feed.called_at = self._host.now()
        feed.call = self._threads.call(function)

        # Given the future, not closing over it: that cycle would keep every chunk alive.
        def finish(future: Future[Any]) -> None:
            feed.call = None
            if feed.reserved_bytes:
                feed.slow = self._host.now() - feed.called_at >= SLOW_READ_S
                self._release(feed)
            try:
                result = future.result()
            except Exception as error:
                self._on_error(feed, error, self._host.now() - feed.called_at)
            else:
                then(feed, result)

        feed.call.add_done_callback(lambda done: self._returned.append(partial(finish, done)))

    def _on_chunk(self, feed: Feed, chunk: Chunk) -> None:
        payloads = chunk.payloads
        size_bytes = sum(map(len, filter(None, payloads))) + RECORD_OVERHEAD_BYTES * len(payloads)
        self.queue.append(Fetched(feed, chunk, size_bytes, self._host.now()))
        self._used_bytes += size_bytes
        feed.queued += 1
        feed.quiet = chunk.caught_up and size_bytes < QUIET_READ_BYTES
        feed.errors, feed.failing_for_s, feed.error = 0, 0.0, None
        has_moved, feed.fetched_to = payloads or chunk.position != feed.fetched_to, chunk.position
        if payloads:
            self._rouse(feed)
        if feed.reader is None:
            return
        can_wait = type(feed.reader).wait is not SplitReader.wait
        if can_wait and (chunk.caught_up or not payloads):
            feed.answer_by = self._host.now() + WAIT_ANSWERS_S
            self._call(feed, feed.reader.wait, self._on_waited)
        else:
            self._on_waited(feed, bool(has_moved) and not chunk.caught_up)

    def _on_waited(self, feed: Feed, may_have_more: bool) -> None:
        self._schedule(feed, max(_pause_s(feed), 0 if may_have_more else POLL_S))

    def _on_error(self, feed: Feed, error: Exception, took_s: float) -> None:
        trouble = f'source "{self._name}" cannot read {printable(feed.split.id)}'
        if not self._source.is_transient(error):
            raise JobFailed(report(f"{trouble}: {describe(error)}", *user_lines(error))) from error
        if feed.failing_for_s + took_s >= self._patience_s and feed.errors:
            raise Restartable(
                f"{trouble}, after {feed.errors + 1} attempts in "
                f"{format_duration(feed.failing_for_s + took_s)}: {describe(error)}"
            ) from error
        self._rouse(feed)
        feed.errors += 1
        feed.error = f"{trouble}: {describe(error)} (attempt {feed.errors})"
        delay_s = max(_pause_s(feed), backoff_s(feed.errors, self._host.random.random()))
        # Only calls and their backoff count, so that backpressure uses up no patience.
        feed.failing_for_s += took_s + delay_s
        self._schedule(feed, delay_s)
        if self._host.now() >= self._warned_at + WARN_EVERY_S:
            self._warned_at = self._host.now()
            log.warning("%s; trying again", feed.error)


def _pause_s(feed: Feed) -> float:
    return feed.reader.pause_s if feed.reader else 0.0
