"""A source, a transactional sink and a store, as a user of the first release wrote them.

They stand for code that we cannot change, so they must keep working as they are.
"""

import json
import threading
from pathlib import Path

import msgspec

from streamlet import Json
from streamlet.connector import Chunk, Sink, Source, Split, SplitReader, Store, Writer


class Cursor(msgspec.Struct, frozen=True):
    row: int = 0
    token: bytes = b"\xff"


class Pages(Source):
    """Each list of values is a split, and the child of the one before. Only the last is open."""

    position_type = Cursor
    identity = "pages"

    def __init__(self, *pages, finite):
        self.format, self.pages, self.finite = Json(), pages, finite

    def splits(self, listing):
        for number in range(len(self.pages)):
            yield Split(str(number), Cursor(), parents=[str(number - 1)] if number else [])

    def open(self, split, position):
        is_last = int(split.id) == len(self.pages) - 1
        return PageReader(self.pages[int(split.id)], position, is_last, self.finite)


class PageReader(SplitReader):
    def __init__(self, values, cursor, is_last, finite):
        self.values, self.cursor, self.is_last, self.finite = values, cursor, is_last, finite

    def read(self):
        payloads = [json.dumps(value).encode() for value in self.values[self.cursor.row :]]
        self.cursor = Cursor(len(self.values), self.cursor.token)
        return Chunk(
            payloads,
            self.cursor,
            caught_up=True,
            ended=not self.is_last,
            stopped=self.is_last and self.finite,
        )


class Ledger(Sink):
    """Writes a file of lines for each epoch. Until the commit, only the checkpoint holds them."""

    transactional = True

    def __init__(self, folder):
        self.folder = Path(folder)

    def open(self, context):
        return LedgerWriter(self, context)

    def recover(self, recovery):
        recovery.confirm_ownership()
        if not recovery.committed:
            for prepared in recovery.prepared.values():
                self.publish(prepared)

    def publish(self, prepared):
        name, lines = msgspec.msgpack.decode(prepared)
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def lines(self):
        files = sorted(self.folder.glob("*"))
        return [line for file in files for line in file.read_text("utf-8").splitlines()]


class LedgerWriter(Writer):
    def __init__(self, ledger, context):
        self.ledger, self.context, self.lines = ledger, context, []

    def write(self, records, receipt):
        self.lines += records
        receipt.delivered(len(records))

    def prepare(self, checkpoint):
        name = f"{self.context.job_id}-{checkpoint:05}-{self.context.worker}"
        self.prepared, self.lines = msgspec.msgpack.encode([name, self.lines]), []
        return self.prepared

    def commit(self, checkpoint):
        self.ledger.publish(self.prepared)


class DictStore(Store):
    location = "a dict"
    heartbeat_s = silence_s = 0.1

    def __init__(self, blobs):
        self.blobs, self.lock = blobs, threading.Lock()

    def read(self, name):
        return self.blobs.get(name)

    def write(self, name, data):
        self.blobs[name] = data

    def names(self, folder):
        return sorted(name for name in list(self.blobs) if name.startswith(f"{folder}/"))

    def delete(self, name):
        self.blobs.pop(name, None)

    def read_head(self):
        head = self.blobs.get("head.json")
        return head and (head, head.hex())

    def swap_head(self, data, expected):
        with self.lock:
            _, tag = self.read_head() or (None, None)
            if tag == expected:
                self.blobs["head.json"] = data
            return tag == expected
