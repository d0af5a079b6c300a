"""Streamlet: a small Flink for Python."""

from streamlet._api.batch_sink import BatchSink
from streamlet._api.context import Context
from streamlet._api.errors import InvalidJob, JobFailed, Rejected, TransientError
from streamlet._api.failures import (
    Cause,
    DeadLetter,
    Decision,
    Drop,
    Fail,
    Failure,
    FailureHandler,
    FailurePolicy,
    Origin,
    Retry,
)
from streamlet._api.formats import Bytes, Format, Gzip, Json, Text
from streamlet._api.handles import Resource, Table
from streamlet._api.job import Job
from streamlet._api.json_lines import JsonLines
from streamlet._api.keyed import KeyedStream
from streamlet._api.map_state import MapState
from streamlet._api.sources import Record
from streamlet._api.stream import Stream, StreamWithLate
from streamlet._api.windowed import FoldedStream, WindowedStream
from streamlet._api.windows import Session, Sliding, Tumbling, WindowResult
from streamlet._store.replay import DeadLetterSource

__all__ = [
    "BatchSink",
    "Bytes",
    "Cause",
    "Context",
    "DeadLetter",
    "DeadLetterSource",
    "Decision",
    "Drop",
    "Fail",
    "Failure",
    "FailureHandler",
    "FailurePolicy",
    "FoldedStream",
    "Format",
    "Gzip",
    "InvalidJob",
    "Job",
    "JobFailed",
    "Json",
    "JsonLines",
    "KeyedStream",
    "MapState",
    "Origin",
    "Record",
    "Rejected",
    "Resource",
    "Retry",
    "Session",
    "Sliding",
    "Stream",
    "StreamWithLate",
    "Table",
    "Text",
    "TransientError",
    "Tumbling",
    "WindowResult",
    "WindowedStream",
]
