"""Sorts the file system's errors into those that may pass and those that need a fix."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from streamlet import TransientError
from streamlet.connector import ConnectorError

_MAY_PASS = {
    errno.EDQUOT,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENOSPC,
    errno.ESTALE,
    errno.ETIMEDOUT,
}


@contextmanager
def explained(action: str, path: object) -> Iterator[None]:
    """Turn an `OSError` into a `TransientError` or a `ConnectorError`: "cannot `action` `path`"."""
    try:
        yield
    except OSError as error:
        kind = TransientError if error.errno in _MAY_PASS else ConnectorError
        names_another = error.filename is not None and str(error.filename) != str(path)
        cause = error if names_another else error.strerror or error
        raise kind(f"cannot {action} {path}: {cause}") from None
