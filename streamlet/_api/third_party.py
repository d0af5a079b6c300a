"""Pydantic's models, numpy's values and Protobuf's messages.

No library is loaded for them: a job that holds one of their objects has imported it already.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, get_args

import msgspec

_FINER_THAN_PYTHON = ("ns", "ps", "fs", "as")


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate_json")


def mentions_model(kind: Any) -> bool:
    """Whether `kind` is a model, or a union or container of one."""
    return is_model(kind) or any(map(mentions_model, get_args(kind)))


def model_decoder(kind: Any, strict: bool) -> Callable[[bytes], Any]:
    adapter = sys.modules["pydantic"].TypeAdapter(kind)
    adapter.rebuild()  # Or an undefined name in a model would make every record a bad one.
    # None leaves it to each model's own settings, which False would override.
    validate = partial(adapter.validate_json, strict=strict or None)
    check_syntax = msgspec.json.Decoder(msgspec.Raw).decode

    def decode(payload: bytes) -> Any:
        check_syntax(payload)  # So that what counts as JSON does not depend on the type.
        return validate(payload)

    return decode


def from_builtins(kind: type, value: Any, *, strict: bool) -> Any:
    """msgspec's `dec_hook`, for a model inside a Struct. msgspec checks whatever it returns."""
    if not is_model(kind):
        return value
    model: Any = kind
    return model.model_validate_json(msgspec.json.encode(value), strict=strict or None)


def to_builtins(value: Any) -> Any:
    """msgspec's `enc_hook`, which it calls only for a value of a type that it does not know."""
    if is_model(type(value)):
        # By alias, since those are the names that a model reads.
        return value.model_dump(mode="json", by_alias=True, fallback=to_builtins)
    protobuf = sys.modules.get("google.protobuf.message")
    if protobuf and isinstance(value, protobuf.Message):
        return import_module("google.protobuf.json_format").MessageToDict(value)
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.generic | numpy.ndarray):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    kind = value.dtype.kind
    if kind in "mM" and numpy.datetime_data(value.dtype)[0] in _FINER_THAN_PYTHON:
        value = value.astype(f"{kind}8[us]")  # Or `tolist` would give a bare count.
    elif value.dtype.type is numpy.longdouble:
        value = value.astype(float)
    return value.tolist()
