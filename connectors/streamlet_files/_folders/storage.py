"""What the source and the sink need of a place that holds files."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple


class Status(NamedTuple):
    size_bytes: int
    stamp: str
    """Changes whenever the file is written or replaced."""
    arrived_ns: int
    """When that last happened, by the storage's own clock."""


class Storage(ABC):
    """Paths are whole, as a user would write them. Methods block, on several threads at once.

    A missing file raises `FileNotFoundError`. Other errors are any `OSError`, which callers pass
    through `explained`, or are a `TransientError` or a `ConnectorError` already.
    """

    @abstractmethod
    def matches(self, pattern: str, *, deep: bool) -> dict[str, Status]:
        """The files, but not hidden ones, of a glob or a folder. `deep` enters its subfolders."""

    @abstractmethod
    def status(self, path: str) -> Status | None:
        """None if there is no such file."""

    @abstractmethod
    def open(self, path: str) -> tuple[BufferedReader, Status]:
        """The file, for reading, and its status as it was opened."""

    @abstractmethod
    def scratch(self, folder: str) -> AbstractContextManager[Path]:
        """A local directory in which to write the files that `put` will take to `folder`."""

    @abstractmethod
    def put(self, file: Path, path: str) -> None:
        """Take a file from a scratch directory, and store it whole and durably."""

    @abstractmethod
    def move(self, path: str, target: str) -> None:
        """`target` appears whole, in a folder that is made if need be, before `path` goes."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def make_folder(self, folder: str) -> None: ...

    @abstractmethod
    def has_folder(self, folder: str) -> bool:
        """Whether `make_folder` made it, or one that was then renamed to it."""

    @abstractmethod
    def folders(self, parent: str) -> set[str]:
        """The paths of the folders directly inside `parent`."""

    @abstractmethod
    def rename_folder(self, folder: str, target: str) -> None:
        """If it is there. It may be repeated. `has_folder` is false before any file has moved."""

    @abstractmethod
    def empty_folder(self, folder: str) -> None:
        """Delete its files, and keep it."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None: ...
