"""The streams that a query starts from."""

from functools import cached_property
from typing import Any, Literal

from examples.nexmark.events import MAX_DELAY, Auction, Bid, Event, Label, Person
from examples.nexmark.generator import InMemory, labels
from streamlet import Job, Stream
from streamlet.connector import Source


class Inputs:
    """Each is added to the job when it is first used, since a stream must end somewhere."""

    def __init__(self, job: Job, source: Source[Event, Any]) -> None:
        self._job = job
        self._source = source

    def read(self, event_time: Literal["arrival"] | None = None) -> Stream[Event]:
        return self._job.source(self._source, id="events", event_time=event_time)

    @cached_property
    def events(self) -> Stream[Event]:
        return self.read().event_time(lambda event: event.at, max_delay=MAX_DELAY)

    @cached_property
    def people(self) -> Stream[Person]:
        return self.events.of_type(Person)

    @cached_property
    def auctions(self) -> Stream[Auction]:
        return self.events.of_type(Auction)

    @cached_property
    def bids(self) -> Stream[Bid]:
        return self.events.of_type(Bid)

    @cached_property
    def labels(self) -> Stream[Label]:
        return self._job.source(InMemory(labels(), Label), id="labels")
