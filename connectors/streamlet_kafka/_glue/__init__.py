"""Avro in the framing of AWS Glue Schema Registry."""
