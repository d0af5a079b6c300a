"""Kafka for Streamlet, through confluent-kafka."""

from streamlet_kafka._avro.format import Avro
from streamlet_kafka._glue.format import GlueAvro
from streamlet_kafka._msk import msk_iam
from streamlet_kafka._protobuf import Protobuf
from streamlet_kafka._sink.sink import KafkaSink
from streamlet_kafka._source.source import KafkaSource

__all__ = ["Avro", "GlueAvro", "KafkaSink", "KafkaSource", "Protobuf", "msk_iam"]
