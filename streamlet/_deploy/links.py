"""An ordered stream of messages between two processes, over a socket or over Ray's calls.

Sending never blocks, and reading never stops, so two processes that both send cannot deadlock.
"""

import pickle
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

MAX_WRITE_BYTES = 3 * 2**20
_LENGTH = struct.Struct("!Q")
Write = Callable[[bytes], None]
Read = Callable[[], bytes]
"""Both block. A read is empty at the end of the stream."""


class Outbox:
    """The sending end. Credit bounds the batches in it, and `await_room` bounds what is printed."""

    def __init__(self) -> None:
        self._queued = bytearray()
        self._closed = False
        self._changed = threading.Condition()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._changed:
            if not self._closed:
                self._queued += _LENGTH.pack(len(data)) + data
                self._changed.notify_all()

    def take(self, most_bytes: int) -> bytes:
        """Wait for the next part of the stream. It is empty only at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._queued or self._closed)
            data = bytes(self._queued[:most_bytes])
            del self._queued[:most_bytes]
            self._changed.notify_all()
        return data

    def await_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._queued) < MAX_WRITE_BYTES or self._closed)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


class Inbox:
    """The receiving end."""

    def __init__(self) -> None:
        self._arrived = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        """The messages that `data` completes."""
        arrived = self._arrived
        arrived += data
        while len(arrived) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(arrived)[0]
            if len(arrived) < end:
                return
            message = pickle.loads(arrived[_LENGTH.size : end])
            del arrived[:end]
            yield message


def pump(outbox: Outbox, write: Write, on_error: Callable[[Exception], None] | None = None) -> None:
    """Write all that was queued meanwhile, again and again. A failure ends it, leaving no hole."""
    try:
        while data := outbox.take(MAX_WRITE_BYTES):
            write(data)
    except Exception as error:
        outbox.close()
        if on_error:
            on_error(error)


def messages_from(read: Read) -> Iterator[Any]:
    inbox = Inbox()
    return (message for data in iter(read, b"") for message in inbox.feed(data))
