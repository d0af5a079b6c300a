"""Avro in Confluent Schema Registry's framing: a zero byte, the schema's id, then the record."""

from streamlet_kafka._avro.format import Avro

__all__ = ["Avro"]
