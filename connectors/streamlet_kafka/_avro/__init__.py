"""Avro in Confluent Schema Registry's framing: a zero byte, the schema's id, then the record."""
