"""Carries a link's bytes over a socket pair."""

import socket
from contextlib import suppress

READ_BYTES = 2**18


def socket_pair() -> tuple[socket.socket, socket.socket]:
    one, other = socket.socketpair()
    one.settimeout(None)  # The job may have set a default timeout for every socket.
    other.settimeout(None)
    return one, other


def write_to(end: socket.socket, data: bytes) -> None:
    with suppress(OSError):  # The reader finds the other end gone, after all that it had sent.
        end.sendall(data)


def read_from(end: socket.socket) -> bytes:
    """A worker may exit at any time, even with code 0, so the end of the stream is an error."""
    if data := end.recv(READ_BYTES):
        return data
    raise ConnectionError("the other process has closed its connection")
