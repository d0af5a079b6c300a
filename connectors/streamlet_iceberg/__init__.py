"""Appends to Apache Iceberg tables, exactly once. It needs the extra `iceberg`."""

from streamlet_iceberg._sink import IcebergSink

__all__ = ["IcebergSink"]
