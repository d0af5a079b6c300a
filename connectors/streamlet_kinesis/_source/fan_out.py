"""Reads a shard through a chain of subscriptions, each taking up where the last one ended."""

import time
from typing import TYPE_CHECKING

from streamlet_kinesis._aws.errors import KinesisError, Unavailable, subscription_error
from streamlet_kinesis._aws.pages import Page, decode_page
from streamlet_kinesis._aws.stream import KinesisStream
from streamlet_kinesis._source.consumers import Registration
from streamlet_kinesis._source.positions import After, Unfinished, starting_point
from streamlet_kinesis._source.retrieval import Retrieval

if TYPE_CHECKING:
    from streamlet_kinesis._aws.event_stream import EventStream

_EVENT = "SubscribeToShardEvent"
_OVERDUE_S = 7.0  # An idle shard sends an empty event about every 5 s.
_SILENCE_S = 12.0
_WAIT_S = 1.0
_LOOK_AGAIN_S = 0.02
_SUBSCRIBE_EVERY_S = 1.0


class FanOut(Retrieval):
    """`fetch` subscribes if need be, and takes an event that has come. `wait` blocks for one."""

    def __init__(self, stream: KinesisStream, shard: str, consumer: Registration) -> None:
        self._stream = stream
        self._shard = shard
        self._consumer = consumer
        self._events: EventStream | None = None
        self._continuation: str | None = None
        self._subscribed_s = 0.0
        self._heard_s = 0.0
        self._has_delivered = False
        self._is_failing = False

    def fetch(self, position: Unfinished) -> Page | None:
        try:
            page = self._next_page(self._events or self._subscribe(position))
        except KinesisError as error:
            self._unsubscribe()
            self.pause_s = max(0.0, self._subscribed_s + _SUBSCRIBE_EVERY_S - time.monotonic())
            # Kinesis ends a subscription that is old or not being read, with no error code.
            if self._has_delivered and isinstance(error, Unavailable) and not error.code:
                return None
            self._is_failing = True
            raise
        self.pause_s = 0.0 if page else _LOOK_AGAIN_S
        return page

    def is_current(self) -> bool:
        if self._events is None or not self._has_delivered:
            return False
        # Events queue in the socket while the job stalls, so one with more behind it may be old.
        return time.monotonic() - self._heard_s < _OVERDUE_S and not self._events.ready(0)

    def wait(self) -> bool:
        if self._events is None:
            return False
        self._events.ready(_WAIT_S)
        return True

    def reset(self) -> None:
        self._unsubscribe()
        self._continuation = None

    def _subscribe(self, position: Unfinished) -> "EventStream":
        self._has_delivered = False
        self._subscribed_s = time.monotonic()
        arn = self._consumer.active_arn()
        if self._continuation:
            position = After(position.horizon, self._continuation)
        # An event can wait in the socket while the job stalls, so it is dated by its subscription.
        self.asked_s = self._stream.client.clock.now_s()
        self._subscribed_s = time.monotonic()
        events: EventStream = self._stream.client.call(
            "SubscribeToShard",
            ConsumerARN=arn,
            ShardId=self._shard,
            StartingPosition=starting_point(position, "Type", "SequenceNumber"),
        )["Events"]
        events.skip_initial_response()
        self._events, self._heard_s = events, time.monotonic()
        return events

    def _unsubscribe(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _next_page(self, events: "EventStream") -> Page | None:
        subscription = f"the subscription to {self._shard} of {self._stream}"
        # A read that returns resets the runtime's backoff, so after a failure wait for an event.
        if not events.ready(_SILENCE_S if self._is_failing else 0):
            if time.monotonic() - self._heard_s < _SILENCE_S:
                return None
            raise Unavailable(f"{subscription} has been silent for {_SILENCE_S:g} s", "silent")
        try:
            headers, payload = events.next()
        except Unavailable as error:
            raise Unavailable(f"{subscription} ended early ({error})") from error
        self._heard_s = time.monotonic()

        if headers.get(":message-type") != "event":
            code = headers.get(":exception-type") or headers.get(":error-code") or "InternalFailure"
            text = payload.decode(errors="replace")
            failure = subscription_error(self._stream.address.name, str(code), text)
            raise self._stream.client.refusals.judge(_EVENT, failure, self._shard)
        if headers.get(":event-type") != _EVENT:
            return None
        if (page := decode_page(payload)) is None:
            raise Unavailable(f"{subscription} sent an event that is not a page of records")
        self._stream.client.refusals.succeeded(_EVENT, self._shard)
        self._continuation = page.continuation
        self._has_delivered, self._is_failing = True, False
        return page
