"""Looks inside the user's records: Structs, dataclasses, attrs classes and pydantic models."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import force_setattr

from streamlet._api.third_party import MODEL_EXTRAS, is_model

IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)


def field_names(value: Any) -> Sequence[str] | None:
    """None for anything but a record."""
    if isinstance(value, Struct):
        return value.__struct_fields__
    if is_dataclass(value):
        return [field.name for field in fields(value)]
    if attributes := getattr(type(value), "__attrs_attrs__", None):
        return [attribute.name for attribute in attributes]
    if is_model(type(value)):
        return [*type(value).model_fields, *MODEL_EXTRAS]
    return None


def with_fields(record: Any, changed: Mapping[str, Any]) -> Any:
    """A shallow copy, also of a frozen record, made without calling its `__init__`."""
    twin = copy(record)
    set_field: Any = force_setattr if isinstance(record, Struct) else object.__setattr__
    for name, part in changed.items():
        set_field(twin, name, part)
    return twin
