"""Files, on a disk or in S3, as a source and as an exactly-once sink: JSON, CSV, text, Parquet."""

from streamlet_files._csv.format import Csv
from streamlet_files._parquet.format import Parquet
from streamlet_files._sink.sink import FileSink
from streamlet_files._source.source import FileSource

__all__ = ["Csv", "FileSink", "FileSource", "Parquet"]
