"""Avro, in Confluent Schema Registry's framing, and the parts that other framings share."""
