"""Seeded events, a little out of order, and a source that reads them from memory."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from string import ascii_lowercase
from typing import Any, TypeVar

from examples.nexmark.events import LONGEST_AUCTION, MAX_DELAY, Auction, Bid, Event, Label, Person
from streamlet import Json
from streamlet.connector import Chunk, Listing, Source, Split, SplitReader

T = TypeVar("T")

START = datetime(2025, 6, 30, 23, 59, tzinfo=UTC)
FIRST_ID = 980
LABELS = 10_000
RECENT = 20
"""Events refer to this many of the newest people and auctions."""
PAGE = 1000
PLACES = [
    ("Bend", "OR"),
    ("Boise", "ID"),
    ("Fresno", "CA"),
    ("Tacoma", "WA"),
    ("Tucson", "AZ"),
    ("Laramie", "WY"),
]
CHANNELS = ["Apple", "Google", "Facebook", "Baidu", "partner-1", "partner-2"]


def generate(count: int, *, seed: int = 0, per_second: float = 1000) -> Iterator[Event]:
    """Of every 50 events, one is a person, three are auctions and the rest are bids."""
    random = Random(seed)
    person = auction = FIRST_ID - 1

    def word(length: int) -> str:
        return "".join(random.choices(ascii_lowercase, k=length))

    def recent(newest: int) -> int:
        """Half of the time the newest, which is therefore hot."""
        oldest = max(FIRST_ID, newest - RECENT)
        return newest if random.random() < 0.5 else random.randint(oldest, newest)

    def price() -> int:
        return round(100 * 10 ** random.uniform(0, 6))

    for number in range(count):
        at = START + timedelta(seconds=number / per_second) - MAX_DELAY * random.random()
        if number % 50 == 0:
            person += 1
            name = word(7)
            yield Person(person, name.title(), f"{name}@example.com", *random.choice(PLACES), at)
        elif number % 50 <= 3:
            auction += 1
            category, expires = random.randint(10, 14), at + LONGEST_AUCTION * random.random()
            yield Auction(auction, word(12), price(), recent(person), category, at, expires)
        else:
            query = random.choice(["", f"&channel_id={random.randint(4, 9999)}"])
            url = f"https://example.com/{word(4)}/{word(4)}/{word(4)}/item.htm?query=1{query}"
            channel = random.choice(CHANNELS)
            yield Bid(recent(auction), recent(person), price(), channel, url, word(20), at)


def labels() -> list[Label]:
    """Every third key has none."""
    return [Label(key, f"label {key}") for key in range(LABELS) if key % 3]


class InMemory(Source[T, int], SplitReader[int]):
    """Values as JSON, in one split, which is its own reader."""

    position_type = int
    finite = True

    def __init__(self, values: Iterable[T], type: Any) -> None:
        self.format = Json(type)
        self._payloads = list(map(self.format.encode, values))

    def splits(self, listing: Listing[int]) -> Iterator[Split[int]]:
        yield Split("all", 0)

    def open(self, split: Split[int], position: int) -> SplitReader[int]:
        self._position = position
        return self

    def read(self) -> Chunk[int]:
        page = self._payloads[self._position : self._position + PAGE]
        self._position += len(page)
        at_end = self._position == len(self._payloads)
        return Chunk(page, self._position, caught_up=at_end, stopped=at_end)
