"""Carries a link's bytes in actor calls.

A call costs about a millisecond whatever it carries, and many more if a value in it is large enough
for Ray's object store. So each link has one call in flight, with its bytes cut into pieces.
"""

import time
from typing import Any

import ray
from ray.actor import ActorHandle

PIECE_BYTES = 96 * 2**10
"""By default Ray sends an argument or a result inline up to 100 KiB, and 10 MiB in a call."""
CALL_GAP_S = 0.01
"""The least time from one call to the next. On a quiet link a message leaves at once."""


def write_to(actor: ActorHandle[Any], sender: int, data: bytes) -> None:
    pieces = (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))
    next_at = time.monotonic() + CALL_GAP_S
    ray.get(actor.receive.remote(sender, *pieces))
    time.sleep(max(0, next_at - time.monotonic()))


def read_from(actor: ActorHandle[Any]) -> Any:
    return ray.get(actor.next_bytes.remote())
