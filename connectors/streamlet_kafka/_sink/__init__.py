"""Writing to Kafka: one producer in each worker, with or without transactions."""

from streamlet_kafka._sink.sink import KafkaSink

__all__ = ["KafkaSink"]
