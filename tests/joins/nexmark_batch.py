"""What each Nexmark query must give, worked out from the whole list of events."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from statistics import fmean
from urllib.parse import parse_qs, urlsplit

from examples.nexmark.events import Auction, Bid, Person
from examples.nexmark.queries import Prices
from streamlet import WindowResult

SECOND = timedelta(seconds=1)


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def floor(at, seconds):
    return datetime.fromtimestamp(at.timestamp() // seconds * seconds, UTC)


def rank(bid):
    return ["low", "middle", "high"][(bid.price >= 10_000) + (bid.price >= 1_000_000)]


class Batch:
    def __init__(self, arrivals, labels):
        """`arrivals` has the time at which each event arrived."""
        self.arrivals, self.labels = arrivals, labels
        self.people, self.auctions, self.bids = (
            [event for event in arrivals if type(event) is kind] for kind in (Person, Auction, Bid)
        )

    def q0(self):
        return self.bids

    def q1(self):
        return [(b.auction, b.bidder, 0.908 * b.price, b.at) for b in self.bids]

    def q2(self):
        return [(b.auction, b.price) for b in self.bids if not b.auction % 123]

    def q3(self):
        return [
            (p, a)
            for p in self.people
            for a in self.auctions
            if a.seller == p.id and a.category == 10 and p.state in {"CA", "ID", "OR"}
        ]

    def q4(self):
        sales = grouped(self.q9(), lambda sale: sale[0].category)
        return [(key, fmean(bid.price for _, bid in some)) for key, some in sales.items()]

    def q5(self):
        starts = {floor(b.at, 2) - back * SECOND for b in self.bids for back in range(0, 10, 2)}
        for start in starts:
            end = start + 10 * SECOND
            counts = Counter(b.auction for b in self.bids if start <= b.at < end)
            most = max(counts.values())
            yield from (WindowResult(id, start, end, n) for id, n in counts.items() if n == most)

    def q6(self):
        in_order = sorted(self.q9(), key=lambda sale: sale[0].expires)
        for seller, sales in grouped(in_order, lambda sale: sale[0].seller).items():
            prices = [bid.price for _, bid in sales]
            yield from ((seller, fmean(prices[: n + 1][-10:])) for n in range(len(prices)))

    def q7(self):
        for bids in grouped(self.bids, lambda b: floor(b.at, 10)).values():
            yield from (b for b in bids if b.price == max(other.price for other in bids))

    def q8(self):
        opened = {(a.seller, floor(a.at, 10)) for a in self.auctions}
        return [p for p in self.people if (p.id, floor(p.at, 10)) in opened]

    def q9(self):
        for a in self.auctions:
            if bids := [b for b in self.bids if b.auction == a.id and a.at <= b.at <= a.expires]:
                yield a, max(sorted(bids, key=lambda b: b.at), key=lambda b: b.price)

    def q11(self):
        for bidder, bids in grouped(self.bids, lambda b: b.bidder).items():
            sessions = []
            for at in sorted(b.at for b in bids):
                if not sessions or at - sessions[-1][-1] >= 10 * SECOND:
                    sessions.append([])
                sessions[-1].append(at)
            yield from (WindowResult(bidder, s[0], s[-1] + 10 * SECOND, len(s)) for s in sessions)

    def q12(self):
        counts = Counter((b.bidder, floor(self.arrivals[b], 10)) for b in self.bids)
        return [WindowResult(id, at, at + 10 * SECOND, n) for (id, at), n in counts.items()]

    def q13(self):
        return [(b, row.value) for b in self.bids for row in self.labels if row.key == b.auction]

    def q14(self):
        times = ["night"] * 7 + ["other"] + ["day"] * 11 + ["other"] + ["night"] * 4
        return [
            (b.auction, b.bidder, euros, times[b.at.hour], sum(c == "c" for c in b.extra))
            for b in self.bids
            if 1_000_000 < (euros := 0.908 * b.price) < 50_000_000
        ]

    def _activity(self, group):
        for rank_of in (lambda _: "all", rank):
            keys = {b: (b.at.date(), group(b), rank_of(b)) for b in self.bids}
            for key, bids in grouped(self.bids, keys.get).items():
                bidders, auctions = {b.bidder for b in bids}, {b.auction for b in bids}
                last = max(b.at for b in bids).strftime("%H:%M")
                yield *key, len(bids), len(bidders), len(auctions), last

    def q15(self):
        return self._activity(lambda _: "site")

    def q16(self):
        return self._activity(lambda b: b.channel)

    def q17(self):
        days = grouped(self.bids, lambda b: (b.auction, floor(b.at, 86400)))
        for (id, day), bids in days.items():
            prices = [b.price for b in bids]
            by_rank = dict(Counter(map(rank, bids)))
            value = Prices(by_rank, min(prices), max(prices), sum(prices), fmean(prices))
            yield WindowResult(id, day, day + timedelta(days=1), value)

    def q18(self):
        in_order = sorted(self.bids, key=lambda b: b.at)
        return {(b.bidder, b.auction): b for b in in_order}.items()

    def q19(self):
        ranked = grouped(sorted(self.bids, key=lambda b: -b.price), lambda b: b.auction)
        return [(id, tuple(bids[:10])) for id, bids in ranked.items()]

    def q20(self):
        return [
            (b, a)
            for b in self.bids
            for a in self.auctions
            if (a.id, a.category) == (b.auction, 10)
        ]

    def q21(self):
        known = ["Apple", "Google", "Facebook", "Baidu"]
        for b in self.bids:
            in_url = parse_qs(urlsplit(b.url).query).get("channel_id", [])
            ids = [str(known.index(b.channel))] if b.channel in known else in_url
            yield from ((b, id) for id in ids)

    def q22(self):
        return [(b, urlsplit(b.url).path.split("/")[1:-1]) for b in self.bids]
