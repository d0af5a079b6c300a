"""Filling the input topic and reading the output back, a partition at a time."""

import contextlib
from collections import Counter

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)

from benchmarks import clicks


def fill(servers, topic, count, partition):
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 50})
    for key, payload in clicks.records(count, partition):
        try:
            producer.produce(topic, payload, key, partition)
        except BufferError:
            producer.flush()
            producer.produce(topic, payload, key, partition)
    producer.flush()


def digest(servers, topic, job, partition):
    """Of every committed record."""
    settings = {"group.id": "check", "enable.auto.commit": False, "enable.partition.eof": True}
    quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    total = Counter()
    with contextlib.closing(
        Consumer({"bootstrap.servers": servers} | settings | quick)
    ) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        end = None
        while not end:
            messages = consumer.consume(500, 0.02)
            if messages and (end := messages[-1].error()):
                assert end.code() == KafkaError._PARTITION_EOF, end
                messages.pop()
            total += clicks.found(job, map(Message.key, messages), map(Message.value, messages))
    return total
