"""Two requests that move leaders, each sent to a broker of our choice.

confluent-kafka cannot reassign replicas, and may send an election to a broker that is frozen.
Neither reply is read for errors: callers ask again until the metadata shows the result.
"""

import contextlib
import socket
import struct

PREFERRED, UNCLEAN = 0, 1
TIMEOUT_MS = 5000

_ELECT_LEADERS_V1 = (43, 1)
_ALTER_PARTITION_REASSIGNMENTS_V0 = (45, 0)
_NO_TAGS = b"\0"


def elect_leader(port, topic, partition, kind):
    topics = struct.pack(f">ih{len(topic)}s", 1, len(topic), topic.encode())
    partitions = struct.pack(">ii", 1, partition)
    timeout = struct.pack(">i", TIMEOUT_MS)
    _send(port, _ELECT_LEADERS_V1, bytes([kind]) + topics + partitions + timeout)


def reassign(port, topic, partition, replicas):
    timeout = struct.pack(">i", TIMEOUT_MS)
    topics = _length(1) + _length(len(topic)) + topic.encode()
    partitions = _length(1) + struct.pack(">i", partition)
    brokers = _length(len(replicas)) + struct.pack(f">{len(replicas)}i", *replicas)
    body = _NO_TAGS + timeout + topics + partitions + brokers + 3 * _NO_TAGS
    _send(port, _ALTER_PARTITION_REASSIGNMENTS_V0, body)


def _length(count):
    """A compact length, which is one more than the count. One byte is enough for ours."""
    assert count < 127
    return bytes([count + 1])


def _send(port, request, body):
    correlation_id, no_client_id = 1, -1
    message = struct.pack(">hhih", *request, correlation_id, no_client_id) + body
    with (
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port), TIMEOUT_MS / 1000) as connection,
    ):
        connection.sendall(struct.pack(">i", len(message)) + message)
        connection.recv(4096)
