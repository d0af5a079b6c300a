"""What holds for a record in any file, whether it is read or written."""

from typing import Any

from streamlet import Cause, Format, Gzip
from streamlet.connector import blame_format

MAX_RECORD_BYTES = 16 * 2**20


def without_gzip(format: Format[Any]) -> Format[Any]:
    """A file is gzipped as a whole, not record by record."""
    return without_gzip(format.format) if isinstance(format, Gzip) else format


def decodes(format: Format[Any], payload: bytes) -> bool:
    try:
        format.decode(payload)
    except Exception as error:
        if blame_format(error) is not Cause.RECORD:
            raise
        return False
    return True
