"""Kafka for Streamlet, through confluent-kafka."""

from streamlet_kafka._avro.format import Avro
from streamlet_kafka._sink.sink import KafkaSink
from streamlet_kafka._source.source import KafkaSource

__all__ = ["Avro", "KafkaSink", "KafkaSource"]
