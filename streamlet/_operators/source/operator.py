"""Turns fetched chunks into batches, and remembers how far each split has been emitted."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from streamlet._api.errors import JobFailed
from streamlet._api.failures import Origin, blame_format
from streamlet._api.nesting import check_nesting, nests_too_deeply
from streamlet._api.sources import Chunk, Record, Split
from streamlet._api.steps import SourceStep
from streamlet._api.times import END_OF_TIME, MICROS, to_datetime, to_micros
from streamlet._dataflow.elements import MAX_BATCH_BYTES, MAX_BATCH_RECORDS, Barrier, Batch
from streamlet._operators.operator import Environment, Operator, Snapshot
from streamlet._operators.source.fetcher import Feed, Fetched, Fetcher
from streamlet._scheduler.tasks import AT_ONCE, WHEN_WOKEN, Task
from streamlet._store.manifest import SplitState

SLOW_BATCH_S = 0.1
"""Batches shrink while they take longer than this, so that a barrier never waits long."""
MAX_FUTURE_MICROS = 86400 * MICROS
MAX_LEAD_MICROS = 60 * MICROS
"""How far a split may run ahead of the others, beyond `max_delay`, before it is paused."""


class SourceOperator(Operator):
    """Its input is the coordinator's barriers and watermarks."""

    def __init__(self, step: SourceStep, env: Environment) -> None:
        super().__init__(step, env)
        self.feeds: dict[str, Feed] = {}
        self.moved: dict[str, Feed] = {}
        """Splits whose watermark or standing the coordinator has yet to hear of."""
        self.has_finished_split = False
        self._step = step
        self._fetcher = Fetcher(
            step.name,
            step.source,
            env.host,
            env.options.checkpoint_timeout_s,
            self.is_ahead,
            self._rouse,
        )
        self._decode_position = msgspec.json.Decoder(step.source.position_type).decode
        self._unsaved: dict[str, Feed] = {}
        self._batch_records = 1
        self._batch_s = 0.0
        self._slowest_elsewhere = self._slowest = END_OF_TIME

    @property
    def queue(self) -> deque[Fetched]:
        return self._fetcher.queue

    def assign(self, split: str, state: SplitState, stop: msgspec.Raw | None) -> None:
        position = self._decode_position(state.position)
        stop_at = None if stop is None else self._decode_position(stop)
        whole = Split(split, position, parents=state.parents, stop=stop_at)
        self.feeds[split] = Feed(whole, position, state.watermark)
        self._fetcher.add(self.feeds[split])

    def keep_pace(self, slowest_elsewhere: int) -> None:
        """Hear the lowest watermark of the splits that other workers and sources are reading."""
        self._slowest_elsewhere = slowest_elsewhere
        self._align()

    def is_ahead(self, feed: Feed) -> bool:
        return feed.watermark > self._slowest + self._step.max_delay_micros + MAX_LEAD_MICROS

    def _rouse(self, feed: Feed) -> None:
        """A split is idle only while we see it empty, or time would pass its records."""
        if feed.idle:
            feed.idle = False
            self.moved[feed.split.id] = feed

    def is_reading(self, feed: Feed) -> bool:
        return feed.split.id in self._fetcher.open_feeds and not feed.caught_up

    def tasks(self) -> list[Task[None]]:
        return [self._fetcher.run(), self._fetcher.watch_calls(), self._consume()]

    def close(self) -> Task[None]:
        return self._fetcher.close()

    def holdup(self) -> str | None:
        errors = [feed.error for feed in self._fetcher.open_feeds.values() if feed.error]
        others = f", and {len(errors) - 1} more splits are failing" * (len(errors) > 1)
        return super().holdup() or (errors[0] + others if errors else None)

    def _consume(self) -> Task[None]:
        queue = self.queue
        while True:
            # Without details there is no position inside a chunk, so a barrier waits for its end.
            inside_chunk = queue and queue[0].emitted and queue[0].chunk.details is None
            if not inside_chunk and (element := self.input.take()) is not None:
                yield from self._handle(element)
                if isinstance(element, Barrier) and element.last:
                    return
            elif queue and self._may_hold_more():
                began_at = self._host.now()
                records = yield from self._emit_from(queue[0])
                yield AT_ONCE  # The rest of the chain takes the batch before the next is cut.
                self._resize(records, self._host.now() - began_at)
            else:
                yield WHEN_WOKEN

    def _emit_from(self, fetched: Fetched) -> Task[int]:
        feed, chunk, start = fetched.feed, fetched.chunk, fetched.emitted
        total = len(chunk.payloads)
        if total:
            record_bytes = fetched.size_bytes // total
            most = max(1, min(self._batch_records, MAX_BATCH_BYTES // record_bytes))
            payloads = chunk.payloads[start : start + most]
            origin = partial(_origin, self.name, feed.split.id, chunk, start)
            batch = Batch(payloads, None, origin, record_bytes * len(payloads))
            batch = yield from self._decode(batch, feed, chunk, start)
            yield from self._emit(batch)

            self.counts.records_in += len(payloads)
            fetched.emitted += len(payloads)
            feed.records += len(payloads)
            feed.last_record_at, feed.idle = fetched.at, False
            if batch.times:
                newest = max(batch.times) - self._step.max_delay_micros
                feed.watermark = max(feed.watermark, newest)

        if fetched.emitted == total:
            self._finish_chunk(fetched)
        elif chunk.progress is not None:
            before, share = feed.progress or 0.0, (fetched.emitted - start) / (total - start)
            feed.progress = before + (chunk.progress - before) * share
        self._unsaved[feed.split.id] = feed
        if self._step.event_time or feed.done:
            self.moved[feed.split.id] = feed
            self._align()
        return fetched.emitted - start

    def _finish_chunk(self, fetched: Fetched) -> None:
        feed, chunk = fetched.feed, fetched.chunk
        feed.position = chunk.position
        feed.ended, feed.done = chunk.ended, chunk.ended or chunk.stopped
        feed.caught_up, feed.lag_s, feed.progress = chunk.caught_up, chunk.lag_s, chunk.progress
        quiet_s = fetched.at - feed.last_record_at
        is_empty = chunk.caught_up and not chunk.payloads and feed.queued == 1 and not feed.error
        feed.idle = is_empty and quiet_s >= self._step.idle_after_s
        self.has_finished_split |= feed.done
        self._fetcher.finish_chunk()

    def _decode(self, batch: Batch, feed: Feed, chunk: Chunk, start: int) -> Task[Batch]:
        decode: Callable[[Any], Any] = self._step.source.format.decode
        if not all(batch.values):
            decode = partial(_unless_tombstone, decode)
        if self._step.with_records:
            # The index of each payload rides along as its time, to survive dropped records.
            batch.times = range(start, start + len(batch.values))
        values, batch = yield from self._apply(decode, batch, blame_format)
        if nests_too_deeply(values):
            # Decoded again, so that the handler gets the payload, which a dead letter can hold.
            values, batch = yield from self._apply(
                lambda payload: check_nesting(decode(payload)), batch, blame_format
            )
        if batch.times is not None:
            values = _as_records(values, batch.times, feed.split.id, chunk)
        batch = Batch(values, None, batch.origin, batch.size_bytes)
        if self._step.event_time:
            times, batch = yield from self._apply(self._stamper(self._step.event_time), batch)
            batch.times = times
        return batch

    def _stamper(self, event_time: Callable[[Any], Any]) -> Callable[[Any], int]:
        latest = round(self._host.wall() * MICROS) + MAX_FUTURE_MICROS

        def stamp(value: Any) -> int:
            time = to_micros(event_time(value))
            if time > latest:
                raise ValueError(
                    f"the event time {to_datetime(time).isoformat()} is over a day in the future, "
                    "and would close every window: check the producer's clock, and that a number "
                    "is in seconds, not milliseconds"
                )
            return time

        return stamp

    def _resize(self, records: int, took_s: float) -> None:
        # An average, since credit comes back in bursts, and smaller batches would not hurry it.
        self._batch_s += (took_s - self._batch_s) / 8
        if self._batch_s > SLOW_BATCH_S:
            self._batch_s /= 2
            self._batch_records = max(1, self._batch_records // 2)
        elif records == self._batch_records and took_s < SLOW_BATCH_S:
            self._batch_records = min(MAX_BATCH_RECORDS, records + records // 4 + 1)

    def _align(self) -> None:
        if not self._step.event_time:
            return
        feeds = self._fetcher.open_feeds.values()
        here = min((feed.watermark for feed in feeds if not feed.caught_up), default=END_OF_TIME)
        before, self._slowest = self._slowest, min(here, self._slowest_elsewhere)
        if self._slowest > before:
            for feed in feeds:
                self._fetcher.reconsider(feed)
            self._host.wake()

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        yield from ()
        # A position moves only here and at a chunk's end, past records that are emitted or settled.
        if self.queue and (head := self.queue[0]).emitted and head.chunk.details:
            head.feed.position = head.chunk.details(head.emitted - 1).after
        unsaved, self._unsaved = self._unsaved, {}
        splits = {
            split: SplitState(
                encode_position(self._step, feed.position),
                tuple(feed.split.parents),
                feed.ended,
                feed.watermark,
            )
            for split, feed in unsaved.items()
        }
        for split, feed in unsaved.items():
            if feed.done:
                del self.feeds[split]
        behind = any(feed.error or not feed.caught_up for feed in self.feeds.values())
        return Snapshot(splits=splits, records_read=self.counts.records_in, behind=behind)


def encode_position(step: SourceStep, position: Any) -> msgspec.Raw:
    try:
        data = msgspec.json.encode(position)
        msgspec.json.decode(data, type=step.source.position_type)
    except (TypeError, msgspec.MsgspecError) as error:
        raise JobFailed(
            f'source "{step.name}" gave a position that does not fit its position_type: {error}'
        ) from None
    return msgspec.Raw(data)


def _origin(source: str, split: str, chunk: Chunk, start: int, index: int) -> Origin:
    return Origin(source, split, chunk.details(start + index).position if chunk.details else None)


def _unless_tombstone(decode: Callable[[bytes], Any], payload: bytes | None) -> Any:
    return None if payload is None else decode(payload)


def _as_records(values: list[Any], indexes: Sequence[int], split: str, chunk: Chunk) -> list[Any]:
    if chunk.details is None:
        return [Record(value, None, split, None, None, ()) for value in values]
    return [
        Record(value, details.key, split, details.position, details.time, details.headers)
        for value, details in zip(values, map(chunk.details, indexes), strict=True)
    ]
