"""The path or URL that a job names, and the storage behind it."""

import os
import re
from hashlib import sha256
from pathlib import Path

from streamlet import InvalidJob
from streamlet_files._folders.local import LocalStorage
from streamlet_files._folders.storage import Storage

SANDBOX_VARIABLE = "STREAMLET_SANDBOX_S3"
"""The directory that takes the place of S3."""


class Location:
    """Building one checks it, and does no I/O. `name` is the argument's, for messages."""

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(text, str) or not text or "\0" in text:
            raise InvalidJob(f"{name} must be a path, not {path!r}")
        self.is_s3 = text.startswith("s3://")
        self._storage: Storage
        if self.is_s3:
            from streamlet_files._folders.s3 import S3Storage

            self.text, self._storage = text.rstrip("/"), S3Storage(text)
        elif scheme := re.match(r"\w+://", text):
            raise InvalidJob(f"{name} must be a path or an s3:// URL, not a {scheme[0]} address")
        elif text.startswith("s3:/"):
            raise InvalidJob(f"{name} must be a path or an s3:// URL as a str: Path drops a slash")
        else:
            self.text, self._storage = str(Path(text)), LocalStorage()

    def resolve(self) -> tuple[Storage, str]:
        """The storage, and the path in it."""
        if sandbox := self.sandbox():
            return LocalStorage(), f"{sandbox}/{self.text.removeprefix('s3://')}"
        return self._storage, os.path.expanduser(self.text)  # noqa: PTH111

    def sandbox(self) -> str | None:
        return os.environ.get(SANDBOX_VARIABLE) if self.is_s3 else None

    def fed_folder(self) -> str | None:
        """Where the sandbox puts what is fed to a source with this pattern."""
        sandbox = self.sandbox()
        return sandbox and f"{sandbox}/.fed/{sha256(self.text.encode()).hexdigest()[:16]}"
