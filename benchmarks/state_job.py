"""A job over generated keys. Arguments: keys, changes, and changes in each checkpoint.

It first loads every key with `VALUE_CHARS` bytes, and then changes keys at random.
"""

import os
import random
import sys

from streamlet import Job, Text
from streamlet.connector import Chunk, Source, Split, SplitReader

KEYS, CHANGES, PER_CHECKPOINT = map(int, sys.argv[1:4])
VALUE_CHARS = int(os.environ["VALUE_CHARS"])


class Keys(Source, SplitReader):
    format, position_type = Text(), int
    finite = "endless" not in sys.argv

    def splits(self, listing):
        return [Split("keys", 0)]

    def open(self, split, position):
        self.position = self.saved = position
        return self

    def checkpointed(self, positions):
        self.saved = positions["keys"]

    def read(self):
        start, numbers = self.position, []
        if start < KEYS:
            numbers = range(start, min(start + 10_000, KEYS))
        elif start < KEYS + CHANGES and self.saved == start:
            numbers = random.Random(start).sample(range(KEYS), PER_CHECKPOINT)
        self.position += len(numbers)
        is_done = self.finite and self.position >= KEYS + CHANGES
        return Chunk([b"user-%08d" % n for n in numbers], self.position, stopped=is_done)


def change(key, ctx):
    ctx.state = str(int(ctx.state or 0) + 1).ljust(VALUE_CHARS)


job = Job("state")
job.source(Keys(), id="keys").key_by(str).process(change, state=str, id="values").discard()
