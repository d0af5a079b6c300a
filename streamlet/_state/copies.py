"""Copies that keep state apart from records.

A restart gives every state objects of its own. So must a job that never restarts, or a change in
place would reach other windows, other steps, and records that were already emitted.
"""

from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple, force_setattr

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)


def detached(value: Any) -> Any:
    """As `deepcopy`, but far quicker for plain data. What cannot be copied is shared."""
    try:
        return _copied(value)
    except (RecursionError, TypeError):
        try:
            return deepcopy(value)
        except (RecursionError, TypeError):
            return value


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {k: v if type(v) in _IMMUTABLE else _copied(v) for k, v in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in _IMMUTABLE else _copied(item) for item in value])
    if not isinstance(value, Struct):
        return deepcopy(value)
    twin, parts = copy(value), astuple(value)
    if not _IMMUTABLE.issuperset(map(type, parts)):
        for name, part in zip(value.__struct_fields__, parts, strict=True):
            force_setattr(twin, name, _copied(part))
    return twin
