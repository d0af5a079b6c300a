"""The open reply to SubscribeToShard, as frames whose payloads nobody has parsed yet."""

import http.client
import socket
import ssl
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any

import urllib3.exceptions
from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError
from urllib3.util import wait_for_read

from streamlet_kinesis._aws.errors import Unavailable

BROKEN_STREAM = (urllib3.exceptions.HTTPError, http.client.HTTPException, ParserError)
_PIECE_BYTES = 256 * 2**10


class EventStream:
    """The body of one subscription's reply.

    `take_events` puts it in botocore's hands, which reads the first frame through `stream`.
    `FanOut` then skips that frame, asks `ready`, and takes each event with `next`.
    """

    def __init__(self, body: Any) -> None:
        self._body = body
        self._pieces: Iterator[bytes] = body.stream(_PIECE_BYTES)
        self._buffer = EventStreamBuffer()
        self._frames: deque[EventStreamMessage] = deque()
        # urllib3 has no way to ask whether a read would block, so `ready` uses its socket.
        self._file = body._fp.fp
        self._socket: socket.socket | None = self._file.raw._sock if self._file else None

    def stream(self) -> Iterator[bytes]:
        """botocore reads the first frame through this, and may read on into the second."""
        for piece in self._pieces:
            self._add(piece)
            yield piece

    def skip_initial_response(self) -> None:
        self._frames.popleft()

    def ready(self, timeout_s: float) -> bool:
        """Whether a frame, or the end, has begun to arrive. It consumes nothing."""
        if self._frames or self._socket is None or self._file.closed:
            return True
        blocking_s = self._socket.gettimeout()
        self._socket.setblocking(False)
        try:
            if self._file.peek(1):
                return True
        except ssl.SSLWantReadError:
            pass
        except OSError:
            return True
        finally:
            self._socket.settimeout(blocking_s)
        return wait_for_read(self._socket, timeout_s)

    def next(self) -> tuple[Any, bytes]:
        """The next frame's headers and payload."""
        try:
            while not self._frames:
                self._add(next(self._pieces))
        except StopIteration:
            raise Unavailable("the service closed it") from None
        except (OSError, *BROKEN_STREAM) as error:
            raise Unavailable(type(error).__name__) from error
        frame = self._frames.popleft()
        return frame.headers, frame.payload

    def close(self) -> None:
        self._body.close()
        self._body.release_conn()

    def _add(self, piece: bytes) -> None:
        self._buffer.add_data(piece)
        try:
            self._frames.extend(self._buffer)
        except (ValueError, KeyError, struct.error) as error:
            raise ParserError("a frame's headers are malformed") from error


def take_events(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """botocore's `before-parse` hook."""
    if response_dict["status_code"] == 200:
        response_dict["body"] = customized_response_dict["Events"] = EventStream(
            response_dict["body"]
        )
