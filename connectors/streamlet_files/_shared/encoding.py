"""How the sink turns records into a file that grows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

Rows = Any
"""Encoded records, which can be counted and sliced."""


class Encoding(ABC):
    """A growing file is `header`, and then what `pack` has made of each run of rows."""

    suffix: str
    header: bytes

    @abstractmethod
    def encode(
        self, records: Sequence[Any], failed: Callable[[int, Exception], None]
    ) -> tuple[Rows, int]:
        """The rows, and their size in memory. `failed` hears of each record that has none."""

    @abstractmethod
    def join(self, batches: Sequence[Rows]) -> Rows: ...

    @abstractmethod
    def take(self, rows: Rows, indexes: Sequence[int]) -> Rows: ...

    @abstractmethod
    def pack(self, rows: Rows) -> bytes: ...
