"""Every bid, written to CSV files in a folder for each day and minute.

python -m examples.nexmark.q10 FOLDER [--events N] [--parallelism N]

It ends in files and not in a stream of results, so it stands apart from the other queries.
"""

import argparse
import tempfile

from examples.nexmark.events import Bid, Event
from examples.nexmark.generator import InMemory, generate
from examples.nexmark.inputs import Inputs
from streamlet import Job
from streamlet_files import Csv, FileSink


def day_and_minute(bid: Bid) -> dict[str, str]:
    return {"dt": f"{bid.at:%Y-%m-%d}", "hm": f"{bid.at:%H:%M}"}


parser = argparse.ArgumentParser("python -m examples.nexmark.q10", description=__doc__)
parser.add_argument("folder", help="where the files go: a path, or s3://bucket/prefix")
parser.add_argument("--events", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--parallelism", type=int, default=1)
arguments = parser.parse_args()

job = Job("nexmark-q10")
site = Inputs(job, InMemory(generate(arguments.events, seed=arguments.seed), Event))
files = FileSink(arguments.folder, format=Csv(Bid), partition=day_and_minute, roll_after="1m")
site.bids.sink(files, id="files")

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        job.run(checkpoints=folder, parallelism=arguments.parallelism)
