"""The queries. Each takes the site's streams, and returns the stream of its results.

Where SQL would update a row, a query emits the row again: a key's last result is its current one.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from operator import add
from statistics import fmean
from typing import Any, TypeVar

import msgspec

from examples.nexmark.events import LONGEST_AUCTION, Auction, Bid, Label, Person
from examples.nexmark.generator import LABELS
from examples.nexmark.inputs import Inputs
from streamlet import Context, Session, Sliding, Stream, Tumbling, WindowResult

K = TypeVar("K")
Sale = tuple[Auction, Bid]

EUROS_A_DOLLAR = 0.908
DAY = Tumbling(timedelta(days=1))
CHANNEL_IDS = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}


def count(n: int, _: object) -> int:
    return n + 1


def price_rank(bid: Bid) -> str:
    return "low" if bid.price < 10_000 else "middle" if bid.price < 1_000_000 else "high"


def q0(site: Inputs) -> Stream[Bid]:
    """Every bid, as it is."""
    return site.bids


def q1(site: Inputs) -> Stream[tuple[int, int, float, datetime]]:
    """Each bid in euros."""
    return site.bids.map(lambda b: (b.auction, b.bidder, b.price * EUROS_A_DOLLAR, b.at))


def q2(site: Inputs) -> Stream[tuple[int, int]]:
    """The prices bid in a few auctions."""
    return site.bids.filter(lambda b: b.auction % 123 == 0).map(lambda b: (b.auction, b.price))


def q3(site: Inputs) -> Stream[tuple[Person, Auction]]:
    """Who sells in one category, in three states?"""
    sellers = site.people.filter(lambda p: p.state in ("OR", "ID", "CA")).key_by(lambda p: p.id)
    auctions = site.auctions.filter(lambda a: a.category == 10).key_by(lambda a: a.seller)
    return sellers.join(auctions, types=(Person, Auction), id="local")


def q4(site: Inputs) -> Stream[tuple[int, float]]:
    """The average winning price in each category."""

    def add_price(total: tuple[int, int], sale: Sale) -> tuple[int, int]:
        return total[0] + sale[1].price, total[1] + 1

    return (
        q9(site)
        .key_by(lambda sale: sale[0].category)
        .fold(add_price, state=tuple[int, int], initial=lambda: (0, 0), id="totals")
        .map(lambda result: (result[0], result[1][0] / result[1][1]))
    )


def q5(site: Inputs) -> Stream[WindowResult[int, int]]:
    """The auctions with the most bids in the last ten seconds, every two seconds."""
    return (
        site.bids.key_by(lambda bid: bid.auction)
        .window(Sliding(10, every=2))
        .fold(count, state=int, id="counts")
        .key_by(lambda counted: counted.end)
        .window(Tumbling(2))
        .top(1, by=lambda c: c.value, with_ties=True, type=WindowResult[int, int], id="hottest")
        .flat_map(lambda hottest: hottest.value)
    )


def q6(site: Inputs) -> Stream[tuple[int, float]]:
    """Each seller's average price over their last ten sales."""

    def average(sale: Sale, ctx: Context[int, list[int]]) -> Iterator[tuple[int, float]]:
        ctx.state = [*ctx.state[-9:], sale[1].price]
        yield ctx.key, fmean(ctx.state)

    sales = q9(site).key_by(lambda sale: sale[0].seller)
    return sales.process(average, state=list[int], in_order=Sale, id="prices")


def q7(site: Inputs) -> Stream[Bid]:
    """The highest bids of every ten seconds."""
    return (
        site.bids.key_by(lambda _: None)
        .window(Tumbling(10))
        .top(1, by=lambda bid: bid.price, with_ties=True, type=Bid, id="highest")
        .flat_map(lambda highest: highest.value)
    )


def q8(site: Inputs) -> Stream[Person]:
    """People who opened an auction in the same ten seconds in which they signed up."""
    auctions = site.auctions.key_by(lambda auction: auction.seller)
    return (
        site.people.key_by(lambda person: person.id)
        .join(auctions, types=(Person, Auction), window=Tumbling(10), id="opened")
        .map(lambda pair: pair[0])
        .key_by(lambda person: person.id)
        .distinct(ttl=10, id="reported")
    )


def q9(site: Inputs) -> Stream[Sale]:
    """Each auction's winning bid, as it closes: the highest, and of those the earliest."""

    def offer(sale: Sale, ctx: Context[int, Sale | None]) -> None:
        ctx.state = min(ctx.state or sale, sale, key=lambda s: (-s[1].price, s[1].at))
        ctx.timer(sale[0].expires)

    def close(ctx: Context[int, Sale | None]) -> Iterator[Sale]:
        if ctx.state:
            yield ctx.state
        ctx.clear()

    auctions, bids = site.auctions.key_by(lambda a: a.id), site.bids.key_by(lambda b: b.auction)
    offers = auctions.join(bids, types=(Auction, Bid), within=(0, LONGEST_AUCTION), id="offers")
    in_time = offers.filter(lambda s: s[1].at <= s[0].expires).key_by(lambda s: s[0].id)
    return in_time.process(offer, state=Sale | None, on_timer=close, id="best")


def q11(site: Inputs) -> Stream[WindowResult[int, int]]:
    """How many bids does each person make in a session?"""
    sessions = site.bids.key_by(lambda bid: bid.bidder).window(Session(10))
    return sessions.fold(count, state=int, merge=add, id="sessions")


def q12(site: Inputs) -> Stream[WindowResult[int, int]]:
    """How many bids of each person arrive in ten seconds of the clock?"""
    bids = site.read(event_time="arrival").of_type(Bid).key_by(lambda bid: bid.bidder)
    return bids.window(Tumbling(10)).fold(count, state=int, id="counts")


def q13(site: Inputs) -> Stream[tuple[Bid, str]]:
    """Each bid with its label from a side input."""
    labels = site.labels.table(key=lambda label: label.key, type=Label, id="label-table")
    labelled = site.bids.filter(lambda bid: bid.auction % LABELS in labels)
    return labelled.map(lambda bid: (bid, labels[bid.auction % LABELS].value))


def q14(site: Inputs) -> Stream[tuple[int, int, float, str, int]]:
    """Large bids in euros, with the time of day and a count of one letter."""

    def describe(bid: Bid) -> tuple[int, int, float, str, int]:
        hour = bid.at.hour
        time = "day" if 8 <= hour <= 18 else "night" if hour <= 6 or hour >= 20 else "other"
        return bid.auction, bid.bidder, bid.price * EUROS_A_DOLLAR, time, bid.extra.count("c")

    return site.bids.map(describe).filter(lambda row: 1_000_000 < row[2] < 50_000_000)


class Activity(msgspec.Struct):
    bids: int = 0
    bidders: set[int] = set()
    auctions: set[int] = set()
    last_minute: str = ""


def daily_activity(bids: Stream[Bid], group: Callable[[Bid], K]) -> Stream[tuple[Any, ...]]:
    """For each day, group and rank of price: the bids, and the distinct bidders and auctions."""

    def note(seen: Activity, ranked: tuple[str, Bid]) -> Activity:
        _, bid = ranked
        seen.bids += 1
        seen.bidders.add(bid.bidder)
        seen.auctions.add(bid.auction)
        seen.last_minute = max(seen.last_minute, f"{bid.at:%H:%M}")
        return seen

    def row(day: WindowResult[tuple[K, str], Activity]) -> tuple[Any, ...]:
        seen = day.value
        sizes = seen.bids, len(seen.bidders), len(seen.auctions)
        return day.start.date(), *day.key, *sizes, seen.last_minute

    ranked = bids.flat_map(lambda bid: [("all", bid), (price_rank(bid), bid)])
    days = ranked.key_by(lambda each: (group(each[1]), each[0])).window(DAY)
    return days.fold(note, state=Activity, emit_every=10, id="activity").map(row)


def q15(site: Inputs) -> Stream[tuple[Any, ...]]:
    """The whole site's activity each day."""
    return daily_activity(site.bids, lambda _: "site")


def q16(site: Inputs) -> Stream[tuple[Any, ...]]:
    """Each channel's activity each day."""
    return daily_activity(site.bids, lambda bid: bid.channel)


class Prices(msgspec.Struct):
    by_rank: dict[str, int] = {}
    least: int = 0
    most: int = 0
    total: int = 0
    mean: float = 0.0


def q17(site: Inputs) -> Stream[WindowResult[int, Prices]]:
    """Each auction's prices each day."""

    def note(seen: Prices, bid: Bid) -> Prices:
        rank, total = price_rank(bid), seen.total + bid.price
        by_rank = seen.by_rank | {rank: seen.by_rank.get(rank, 0) + 1}
        least, most = min(seen.least or bid.price, bid.price), max(seen.most, bid.price)
        return Prices(by_rank, least, most, total, total / sum(by_rank.values()))

    days = site.bids.key_by(lambda bid: bid.auction).window(DAY)
    return days.fold(note, state=Prices, emit_every=10, id="prices")


def q18(site: Inputs) -> Stream[tuple[tuple[int, int], Bid | None]]:
    """Each person's last bid in each auction."""
    return site.bids.key_by(lambda bid: (bid.bidder, bid.auction)).fold(
        lambda last, bid: max(bid, last or bid, key=lambda b: b.at), state=Bid | None, id="last"
    )


def q19(site: Inputs) -> Stream[tuple[int, tuple[Bid, ...]]]:
    """The ten highest bids in each auction."""

    def rank(best: tuple[Bid, ...], bid: Bid) -> tuple[Bid, ...]:
        return tuple(heapq.nlargest(10, (*best, bid), key=lambda b: b.price))

    return site.bids.key_by(lambda bid: bid.auction).fold(rank, state=tuple[Bid, ...], id="best")


def q20(site: Inputs) -> Stream[tuple[Bid, Auction]]:
    """Each bid in one category, with its auction."""
    auctions = site.auctions.filter(lambda a: a.category == 10).key_by(lambda a: a.id)
    return site.bids.key_by(lambda b: b.auction).join(auctions, types=(Bid, Auction), id="both")


def q21(site: Inputs) -> Stream[tuple[Bid, str]]:
    """Each bid whose channel has an id, by its name or in its URL, with that id."""

    def with_id(bid: Bid) -> Iterator[tuple[Bid, str]]:
        if id := CHANNEL_IDS.get(bid.channel.lower()):
            yield bid, id
        elif found := re.search(r"[?&]channel_id=([^&]*)", bid.url):
            yield bid, found[1]

    return site.bids.flat_map(with_id)


def q22(site: Inputs) -> Stream[tuple[Bid, list[str]]]:
    """Each bid with the three folders of its URL."""
    return site.bids.map(lambda bid: (bid, bid.url.split("/")[3:6]))


QUERIES: dict[str, Callable[[Inputs], Stream[Any]]] = {
    name: query for name, query in dict(globals()).items() if re.fullmatch(r"q\d+", name)
}
