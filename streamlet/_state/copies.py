"""Copies that keep state apart from records.

A restart gives every state objects of its own. So must a job that never restarts, or a change in
place would reach other windows, other steps, and records that were already emitted.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple, force_setattr

from streamlet._state.values import field_names

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)


def detached(value: Any, copy_other: Callable[[Any], Any] | None = None) -> Any:
    """A deep copy of every part that state can hold. The rest are shared, or go to `copy_other`."""
    try:
        return _copied(value, copy_other)
    except RecursionError:  # It contains itself, which `deepcopy` allows for.
        return deepcopy(value)


def _copied(value: Any, other: Callable[[Any], Any] | None) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {k: v if type(v) in _IMMUTABLE else _copied(v, other) for k, v in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in _IMMUTABLE else _copied(item, other) for item in value])
    if isinstance(value, dict | list | tuple | set | bytearray):
        return copy(value) if kind in (set, bytearray) else deepcopy(value)
    is_struct = isinstance(value, Struct)
    if is_struct and _IMMUTABLE.issuperset(map(type, astuple(value))):
        return copy(value)
    if isinstance(value, type) or (names := field_names(value)) is None:
        return other(value) if other else value
    twin = copy(value)
    set_field: Any = force_setattr if is_struct else object.__setattr__
    for name in names:
        if type(part := getattr(value, name, None)) not in _IMMUTABLE:
            set_field(twin, name, _copied(part, other))
    return twin
