"""The operations on consumers, and their subscriptions."""

import time
from typing import Annotated

from msgspec import Meta

from streamlet_kinesis._sandbox.faults import Refusal
from streamlet_kinesis._sandbox.reading import StartingPosition, read_page
from streamlet_kinesis._sandbox.service import Consumer, Reply, RequestBody, Service, operation
from streamlet_kinesis._sandbox.shard import StoredShard

# Records wake a subscription at once. It sees anything else, such as a moved clock, this late.
_RECHECK_S = 0.5


class RegisterConsumer(RequestBody):
    stream_arn: str
    consumer_name: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_.-]{1,128}\Z")]


@operation
def register_stream_consumer(service: Service, request: RegisterConsumer) -> Reply:
    consumer = service.register(service.find(request.stream_arn), request.consumer_name)
    return {"Consumer": {**_describe(service, consumer), "ConsumerStatus": "CREATING"}}


class ConsumerRequest(RequestBody, kw_only=True):
    stream_arn: str | None = None
    consumer_name: str | None = None
    consumer_arn: str | None = None


@operation
def describe_stream_consumer(service: Service, request: ConsumerRequest) -> Reply:
    consumer = _find(service, request)
    description = {**_describe(service, consumer), "StreamARN": consumer.stream.arn}
    return {"ConsumerDescription": description}


@operation
def deregister_stream_consumer(service: Service, request: ConsumerRequest) -> Reply:
    consumer = _find(service, request)
    if consumer.deleted_at is None:
        consumer.deleted_at = service.clock.now()
    return {}


class ListConsumers(RequestBody):
    stream_arn: str


@operation
def list_stream_consumers(service: Service, request: ListConsumers) -> Reply:
    consumers = service.consumers_of(service.find(request.stream_arn))
    return {"Consumers": [_describe(service, consumer) for consumer in consumers]}


class Subscription:
    """One open SubscribeToShard. Its connection's thread calls `next_event` until it ends."""

    def __init__(
        self, service: Service, consumer: Consumer, shard: StoredShard, offset: int
    ) -> None:
        self.consumer = consumer
        self.shard = shard
        self._service = service
        self._offset = offset
        self._ends_at = service.clock.now() + service.settings.subscription_s
        self._heartbeat_due_s = 0.0
        self._shard_ended = False

    def next_event(self) -> Reply | None:
        """Wait for the next event. None ends the subscription."""
        service, shard = self._service, self.shard
        with service.lock:
            while self._lasts():
                quiet_for_s = self._heartbeat_due_s - time.monotonic()
                if quiet_for_s <= 0 or self._offset < shard.end or shard.closed_at is not None:
                    return self._read()
                shard.changed.wait(min(quiet_for_s, _RECHECK_S))
        return None

    def _lasts(self) -> bool:
        service, consumer = self._service, self.consumer
        if self._shard_ended or service.closed or service.clock.now() >= self._ends_at:
            return False
        if consumer.deleted_at is not None:
            raise Refusal("ResourceNotFoundException", f"Consumer {consumer.arn} not found")
        if consumer.subscriptions[self.shard.id][0] is not self:
            raise Refusal("ResourceInUseException", "Another subscription has taken over")
        consumer.stream.shard(self.shard.id)  # Applies retention.
        return True

    def _read(self) -> Reply:
        settings = self._service.settings
        event, self._offset = read_page(
            self._service, self.shard, self._offset, settings.page_records
        )
        self._heartbeat_due_s = time.monotonic() + settings.heartbeat_s
        self._shard_ended = "ChildShards" in event
        continuation = None if self._shard_ended else self.shard.sequence_before(self._offset)
        return {**event, "ContinuationSequenceNumber": continuation}


class SubscribeToShard(ConsumerRequest):
    shard_id: str
    starting_position: StartingPosition


@operation
def subscribe_to_shard(service: Service, request: SubscribeToShard) -> Subscription:
    consumer, now = _find(service, request), service.clock.now()
    if (status := service.status(consumer)) != "ACTIVE":
        raise Refusal("ResourceInUseException", f"Consumer {consumer.arn} is {status}")
    shard = consumer.stream.shard(request.shard_id)
    offset = request.starting_position.offset_in(shard, now)
    _, previous_at = consumer.subscriptions.get(shard.id, (None, 0.0))
    if now - previous_at < service.settings.resubscribe_s:
        raise Refusal(
            "ResourceInUseException",
            f"Another active subscription exists for consumer {consumer.name} and {shard.id}",
        )
    subscription = Subscription(service, consumer, shard, offset)
    consumer.subscriptions[shard.id] = subscription, now
    return subscription


def _find(service: Service, request: ConsumerRequest) -> Consumer:
    if request.consumer_arn:
        consumer = service.consumers.get(request.consumer_arn)
    elif request.stream_arn and request.consumer_name:
        consumers = service.consumers_of(service.find(request.stream_arn))
        consumer = next((c for c in consumers if c.name == request.consumer_name), None)
    else:
        raise Refusal(
            "InvalidArgumentException", "Give a ConsumerARN, or a StreamARN and a ConsumerName"
        )
    if consumer is None or service.status(consumer) is None:
        name = request.consumer_arn or request.consumer_name
        raise Refusal("ResourceNotFoundException", f"Consumer {name} not found")
    return consumer


def _describe(service: Service, consumer: Consumer) -> Reply:
    return {
        "ConsumerName": consumer.name,
        "ConsumerARN": consumer.arn,
        "ConsumerStatus": service.status(consumer),
        "ConsumerCreationTimestamp": consumer.created_at,
    }
