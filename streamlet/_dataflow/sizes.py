"""Roughly how many bytes records hold, whatever their type."""

import sys
from collections.abc import Sequence
from typing import Any

import msgspec

SAMPLED_RECORDS = 4
LARGE_BYTES = 2**14
SMALL_BYTES = 2**10


def record_sizes(records: Sequence[Any], *, measured_later: bool = False) -> list[int]:
    """Large records cost much to measure, so there a sample stands for all.

    So does a sample of small ones, if a large one that it misses is `measured_later` in any case.
    """
    sample = _sizes(records[:: len(records) // SAMPLED_RECORDS + 1])
    if sample and (min(sample) >= LARGE_BYTES or (measured_later and max(sample) < SMALL_BYTES)):
        return [sum(sample) // len(sample)] * len(records)
    return _sizes(records)


def _sizes(records: Sequence[Any]) -> list[int]:
    """As MessagePack, which is the quickest way to walk a record."""
    try:
        return list(map(len, map(_encode, records)))
    except Exception:
        return list(map(_shallow_size, records))


def _shallow_size(value: Any) -> int:
    """With its own fields only: further references may lead to things that records share."""
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    else:
        parts = [getattr(value, name, None) for name in names]
    return sys.getsizeof(value) + sum(map(sys.getsizeof, parts))


_encode = msgspec.msgpack.Encoder(enc_hook=lambda value: bytes(_shallow_size(value))).encode
