"""What polling and fan-out have in common."""

from abc import ABC, abstractmethod

from streamlet_kinesis._aws.pages import Page
from streamlet_kinesis._source.positions import Unfinished


class Retrieval(ABC):
    """One shard's pages, in order, by polling or by fan-out.

    Its `ShardReader` calls `fetch` once for each read, and `reset` when it has thrown a page away
    or is closed. No two calls overlap.
    """

    pause_s: float = 0.0
    """The least time until the next fetch."""
    asked_s: float = 0.0
    """The last page was made at this time of the service's, or later."""

    @abstractmethod
    def fetch(self, position: Unfinished) -> Page | None:
        """The page after the last one, which ended at `position`. None if it has not come yet."""

    @abstractmethod
    def reset(self) -> None:
        """Let go of the shard. The next fetch begins anew at its `position`."""

    @abstractmethod
    def is_current(self) -> bool:
        """Whether the last page is recent, and the newest that Kinesis has sent."""

    def wait(self) -> bool:
        """As `SplitReader.wait`."""
        return False
