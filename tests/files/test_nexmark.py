"""The Nexmark query that writes files."""

import subprocess
import sys

from examples.nexmark.events import Bid
from examples.nexmark.generator import generate
from tests.files.jobs import files_in, query
from tests.support.processes import ROOT

EVENTS = 2000


def test_each_bid_is_in_the_one_file_of_its_minute(tmp_path):
    command = [sys.executable, "-m", "examples.nexmark.q10", tmp_path, "--events", str(EVENTS)]
    subprocess.run(command, cwd=ROOT, check=True)

    bids = [event for event in generate(EVENTS, seed=0) if isinstance(event, Bid)]
    table = f"read_csv('{tmp_path}/*/*/*.csv', hive_partitioning = true)"
    rows = query(f"select dt, hm, auction, bidder, price, url from {table}")
    assert sorted(rows) == sorted(
        (bid.at.date(), bid.at.isoformat()[11:16], bid.auction, bid.bidder, bid.price, bid.url)
        for bid in bids
    )
    assert len(files_in(tmp_path)) == len({row[:2] for row in rows}) > 1
