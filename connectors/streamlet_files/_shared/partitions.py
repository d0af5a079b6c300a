"""Hive's way to spell a partition as folders: `dt=2026-01-31/country=fr/`."""

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

NULL = "__HIVE_DEFAULT_PARTITION__"
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 700
"""Of the 1,024 that S3 allows a key, the rest are for the sink's folder and the file's name."""

# Readers pass over folders that begin with a dot or an underscore, and not all unescape a key.
_KEY = re.compile(r"[^\W_][\w.-]*")
# Hive's own set, and the first letter of a text that a reader would take for a null.
_ESCAPED = re.compile(rf"""[\x00-\x1f\x7f"#%'*/:=?\\{{[\]^]|\A(?=(?:{NULL}|(?i:null))\Z).""")
_MAPPINGS = (dict, Mapping)
# Of other types, equal values may be spelled differently: 1.0 and 1.00, or a time in two zones.
_CACHED_BY_VALUE = {str, int, date}


def folder_of(partition: Mapping[str, Any]) -> str:
    """Empty, or ending in a slash."""
    if not isinstance(partition, _MAPPINGS):
        raise TypeError(
            'partition must return a dict such as {"dt": "2026-01-31"}, '
            f"not {type(partition).__name__}"
        )
    folder = ""
    for key, value in partition.items():
        folder += _name(key, value if type(value) in _CACHED_BY_VALUE else _text(key, value))
    if len(partition) > 2 and len(folder.encode()) > MAX_PATH_BYTES:  # Two names always fit.
        raise ValueError(f"the partition's folders are over {MAX_PATH_BYTES} bytes: shorten them")
    return folder


def partition_of(path: str) -> dict[str, str | None]:
    """What the folders of a file's path say."""
    pairs = (name.split("=", 1) for name in path.split("/")[:-1] if "=" in name)
    return {unquote(key): None if text == NULL else unquote(text) for key, text in pairs}


def _text(key: str, value: object) -> str:
    plain = "" if value is None else msgspec.to_builtins(value)
    if not isinstance(plain, str | int | float):
        raise TypeError(
            f"the partition {key!r} must be text, a number, a date or None, "
            f"not {type(value).__name__}"
        )
    return str(plain).lower() if isinstance(plain, bool) else str(plain)


@lru_cache(2**14)
def _name(key: str, value: object) -> str:
    if not (isinstance(key, str) and _KEY.fullmatch(key)):
        raise ValueError(
            f"{key!r} cannot be a partition's key: use letters, digits and _, but _ not first"
        )
    escaped = _ESCAPED.sub(lambda char: f"%{ord(char[0]):02X}", _text(key, value))
    name = f"{key}={escaped or NULL}"
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the partition {key!r} is over {MAX_NAME_BYTES} bytes: shorten its value")
    return f"{name}/"
