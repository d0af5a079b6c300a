"""How deeply a record may nest.

Pickle, `deepcopy` and encoders all recurse, and each gives up at a depth of its own. One limit
below them all makes a deep record a bad one, wherever it goes and at any parallelism.
"""

import gc
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import Struct

from streamlet._api.third_party import is_model

T = TypeVar("T")

MAX_NESTING = 200
_CONTAINERS = (dict, list, tuple, Struct)


def nests_too_deeply(records: Sequence[Any]) -> bool:
    """Walks all records a level at a time. Python does not track flat ones, so they cost little."""
    seen: set[int] = set()
    level = records
    for _ in range(MAX_NESTING):
        containers = {
            id(value): value
            for value in filter(gc.is_tracked, level)
            if _is_container(value) and id(value) not in seen
        }
        if not containers:
            return False
        seen.update(containers)
        level = gc.get_referents(*containers.values())
    return any(map(_is_container, level))


def _is_container(value: object) -> bool:
    """Plain data only. Any other object may lead to much that is no part of the record."""
    kind = type(value)
    return issubclass(kind, _CONTAINERS) or hasattr(kind, "__dataclass_fields__") or is_model(kind)


def check_nesting(record: T) -> T:
    if gc.is_tracked(record) and nests_too_deeply([record]):
        raise ValueError(
            f"the record nests over {MAX_NESTING} levels deep: flatten it, or read it as Bytes()"
        )
    return record
