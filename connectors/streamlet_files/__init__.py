"""Files as a source and as an exactly-once sink: JSON Lines, CSV and text, gzipped or not."""

from streamlet_files._csv.format import Csv
from streamlet_files._sink.sink import FileSink
from streamlet_files._source.source import FileSource

__all__ = ["Csv", "FileSink", "FileSource"]
