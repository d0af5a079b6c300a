"""State for a key that holds a great deal."""

from abc import abstractmethod
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class MapState(MutableMapping[K, V]):
    """As `state=MapState[K, V]`, a mapping in order of key whose entries are stored one by one.

    It may hold more than memory, and changing one entry writes one entry. `ctx.state` gives it,
    for the length of one call.
    """

    @abstractmethod
    def range(self, start: K | None = None, stop: K | None = None) -> Iterator[tuple[K, V]]:
        """The entries from `start` to just before `stop`, in order. `None` sets no bound."""
