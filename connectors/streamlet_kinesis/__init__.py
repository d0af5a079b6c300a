"""Read and write Amazon Kinesis data streams."""

from streamlet_kinesis._kcl import KclLeases
from streamlet_kinesis._sink.sink import KinesisSink
from streamlet_kinesis._source.consumers import JobManaged, SelfManaged
from streamlet_kinesis._source.source import KinesisSource

__all__ = ["JobManaged", "KclLeases", "KinesisSink", "KinesisSource", "SelfManaged"]
