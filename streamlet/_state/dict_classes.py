"""Keeps a `Counter`, `OrderedDict` or `defaultdict` what it is, where a plain dict is declared.

Each equals a plain dict, but a function that relies on one would fail after a restart.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from streamlet._state.records import IMMUTABLE, field_names, with_fields

Classes = tuple[str, dict[str | int, Any]]
"""A value's class, or "" for any other; and the `Classes` of its parts that hold any."""

_FACTORIES = (int, float, str, list, set, dict)
_MAKERS: dict[str, Callable[[dict[Any, Any]], Any]] = {
    "": dict,
    "Counter": Counter,
    "OrderedDict": OrderedDict,
    **{f"defaultdict({kind.__name__})": partial(defaultdict, kind) for kind in _FACTORIES},
}
"""These names are part of the stored format."""


def classes_of(value: Any) -> Classes | None:
    """None if it holds no such dict."""
    name = _name_of(value)
    places: Iterable[str | int]
    parts: Collection[Any]
    if isinstance(value, dict):
        places, parts = _places_in(value), value.values()
    elif isinstance(value, list | tuple):
        places, parts = range(len(value)), value
    else:
        places = field_names(value) or ()
        parts = [getattr(value, place, None) for place in places]
    if IMMUTABLE.issuperset(map(type, parts)):
        return (name, {}) if name else None
    found = zip(places, map(classes_of, parts), strict=True)
    inner = {place: classes for place, classes in found if classes}
    return (name, inner) if name or inner else None


def with_classes(value: Any, classes: Classes | None) -> Any:
    """The value as it was when `classes_of` saw it."""
    if not classes:
        return value
    name, inner = classes
    if isinstance(value, dict):
        parts = map(with_classes, value.values(), map(inner.get, _places_in(value)))
        return _MAKERS[name](dict(zip(value, parts, strict=True)))
    if isinstance(value, list | tuple):
        parts = map(with_classes, value, map(inner.get, range(len(value))))
        return getattr(value, "_make", type(value))(parts)
    names = [field for field in field_names(value) or () if field in inner]
    changed = {field: with_classes(getattr(value, field), inner[field]) for field in names}
    return with_fields(value, changed) if changed else value


def _name_of(value: Any) -> str:
    if type(value) is defaultdict and value.default_factory in _FACTORIES:
        return f"defaultdict({value.default_factory.__name__})"
    return type(value).__name__ if type(value) in (Counter, OrderedDict) else ""


def _places_in(value: dict[Any, Any]) -> Iterable[str | int]:
    """By name where there is one, since a TypedDict may come back in another order."""
    return (key if type(key) is str else index for index, key in enumerate(value))
