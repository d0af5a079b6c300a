"""Carries a link's bytes over a socket pair."""

import mmap
import socket
from contextlib import suppress

from streamlet._deploy.links import Read

READ_BYTES = 2**18


def socket_pair() -> tuple[socket.socket, socket.socket]:
    one, other = socket.socketpair()
    one.settimeout(None)  # The job may have set a default timeout for every socket.
    other.settimeout(None)
    return one, other


def write_to(end: socket.socket, data: bytes) -> None:
    with suppress(OSError):  # The reader finds the other end gone, after all that it had sent.
        end.sendall(data)


def reader_of(end: socket.socket) -> Read:
    """A worker may exit at any time, even with code 0, so the end of the stream is an error."""
    # `recv` would allocate this much for each message and then shrink it, which fragments the heap.
    # An anonymous mmap takes memory only for the pages that have been written.
    buffer = mmap.mmap(-1, READ_BYTES, flags=mmap.MAP_PRIVATE)

    def read() -> bytes:
        if size_bytes := end.recv_into(buffer):
            return buffer[:size_bytes]
        raise ConnectionError("the other process has closed its connection")

    return read
