"""Stops a source in the middle of a chunk, where a barrier falls only by chance."""

from streamlet.connector import Chunk, Source, SplitReader


class Halted(Source):
    """Reads `count` records of each split, which its first chunk with any must hold, and waits."""

    def __init__(self, source, count):
        self._source, self._count = source, count
        for name in ("format", "position_type", "identity", "finite", "rewindable"):
            setattr(self, name, getattr(source, name))

    def splits(self, listing):
        return self._source.splits(listing)

    def open(self, split, position):
        return _HaltedReader(self._source.open(split, position), position, self._count)

    def close(self):
        self._source.close()


class _HaltedReader(SplitReader):
    def __init__(self, reader, position, count):
        self._reader, self._position, self._count = reader, position, count
        self.close = reader.close

    def read(self):
        payloads = []
        if self._count and (chunk := self._reader.read()).payloads:
            payloads = chunk.payloads[: self._count]
            self._position, self._count = chunk.details(self._count - 1).after, 0
        return Chunk(payloads, self._position)
