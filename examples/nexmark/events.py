"""What the auction site reports. Prices are in cents."""

from datetime import datetime, timedelta

import msgspec

MAX_DELAY = timedelta(seconds=4)
LONGEST_AUCTION = timedelta(minutes=1)


class Person(msgspec.Struct, frozen=True, tag=True):
    id: int
    name: str
    email: str
    city: str
    state: str
    at: datetime


class Auction(msgspec.Struct, frozen=True, tag=True):
    id: int
    item: str
    reserve: int
    seller: int
    category: int
    at: datetime
    expires: datetime


class Bid(msgspec.Struct, frozen=True, tag=True):
    auction: int
    bidder: int
    price: int
    channel: str
    url: str
    extra: str
    at: datetime


Event = Person | Auction | Bid


class Label(msgspec.Struct, frozen=True):
    """A row of the side input."""

    key: int
    value: str
