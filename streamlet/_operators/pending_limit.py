"""How many records a sink may hold: about as many as it can settle in a few seconds."""

import math

MIN_PENDING_RECORDS = 16
MAX_PENDING_RECORDS = 20_000
MEMORY_S = 1.0


class PendingLimit:
    """A barrier waits for everything pending, so a slow sink must not be given much.

    The limit is twice what was settled lately, which lets it double with each round trip until
    the sink is the bottleneck. Only time with records pending counts, so a lull does not lower it.
    """

    def __init__(self, checkpoint_timeout_s: float, least_records: int = 0) -> None:
        self.least_records = min(max(MIN_PENDING_RECORDS, least_records), MAX_PENDING_RECORDS)
        self._longest_memory_s = checkpoint_timeout_s / 16
        self._settled_lately = 0.0
        self._round_trip_s: float | None = None
        self.records = self.least_records

    def begin(self) -> None:
        """Nothing is pending, so the next report shows how long a write takes with no queue."""
        self._round_trip_s = None

    def settled(self, records: int, waited_s: float) -> None:
        """`waited_s` is the time since the report before, or since `begin`."""
        if self._round_trip_s is None:
            self._round_trip_s = waited_s
        # A sink that is far away but not slow needs a round trip's worth of records under way.
        memory_s = min(MEMORY_S + self._round_trip_s, self._longest_memory_s)
        self._settled_lately = self._settled_lately * math.exp(-waited_s / memory_s) + records
        self.records = min(
            max(self.least_records, round(2 * self._settled_lately)), MAX_PENDING_RECORDS
        )
