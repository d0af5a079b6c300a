"""What a checkpoint holds, read without the job file. `inspect --json` prints these fields."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import islice, product
from typing import Any
from uuid import UUID

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from streamlet._api.errors import InvalidJob, JobFailed, describe
from streamlet._api.stores import Store
from streamlet._api.times import BEFORE_TIME, MICROS, to_datetime
from streamlet._state.checkpoint_files import GroupCodec, KeyGroup
from streamlet._state.keys import key_group
from streamlet._store.checkpoints import (
    existing_head,
    kept_manifest,
    path_of,
    read_blobs,
    read_head,
    read_manifest,
)
from streamlet._store.manifest import KeyedState, Manifest, SourceState, damaged

MAX_KEY_READINGS = 10_000
_decode_group = GroupCodec(Raw).decode


class SourceContents(Struct):
    name: str
    reads: str
    watermark: datetime | None
    rewind_to: datetime | None
    splits: list[dict[str, Any]]


class Entry(Struct):
    key: Any
    state: Any
    timers: list[datetime]


class StateContents(Struct):
    name: str
    kind: str
    watermark: datetime | None
    size_bytes: int
    entries: list[Entry]
    keys: int | UnsetType = UNSET
    """Not counted in a look-up, which reads only the key's own group."""


class Contents(Struct):
    job: str
    checkpoint: int
    at: datetime
    sources: list[SourceContents]
    states: list[StateContents]


def read_contents(
    store: Store, number: int | None, *, step: str | None, key: str | None, limit: int
) -> Contents:
    """With `key`, only that key's state. Otherwise up to `limit` keys of each step."""
    while True:
        file = kept_manifest(store, existing_head(store), number)
        try:
            return _contents(store, read_manifest(store, file), step, key, limit)
        except JobFailed:
            if file in read_head(store)[0].manifests:
                raise  # Otherwise a running job cleared it away while it was being read.
        except msgspec.DecodeError as error:
            raise damaged(path_of(store, file), describe(error)) from None


def _contents(
    store: Store, manifest: Manifest, step: str | None, key: str | None, limit: int
) -> Contents:
    kinds = (KeyedState,) if key is not None else (SourceState, KeyedState)
    names = [name for name, state in manifest.steps.items() if isinstance(state, kinds)]
    if step is not None and step not in names:
        known = f"pass one of {', '.join(names)}" if names else "it holds no keyed state"
        raise InvalidJob(f'checkpoint {manifest.number} has nothing to show for "{step}": {known}')
    contents = Contents(manifest.job, manifest.number, manifest.created_at, [], [])
    for name in names if step is None else [step]:
        state = manifest.steps[name]
        if isinstance(state, SourceState):
            contents.sources.append(_source(name, state))
        elif isinstance(state, KeyedState):
            size_bytes = sum(blob.size for blob in state.groups.values())
            found = StateContents(name, state.shape, _time(state.watermark), size_bytes, [])
            if key is None:
                found.entries, found.keys = _first_entries(store, state, limit)
            else:
                found.entries = list(_look_up(store, state, key))
            contents.states.append(found)
    return contents


def _source(name: str, state: SourceState) -> SourceContents:
    splits = [
        {"id": id, "position": s.position, "ended": s.ended, "watermark": _time(s.watermark)}
        for id, s in sorted(state.splits.items())
    ]
    return SourceContents(name, state.identity, _time(state.watermark), state.rewind_to, splits)


def _first_entries(store: Store, state: KeyedState, limit: int) -> tuple[list[Entry], int]:
    entries: list[Entry] = []
    count = 0
    for _, data in read_blobs(store, state.groups):
        group = _decode_group(data)
        keys = group.values | group.timers
        count += len(keys)
        entries += [_entry(key, group, state.shape) for key in islice(keys, limit - len(entries))]
    return sorted(entries, key=lambda entry: str(entry.key)), count


def _look_up(store: Store, state: KeyedState, text: str) -> Iterator[Entry]:
    keys = _readings(text)
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        keys += _readings(msgspec.json.decode(text))
    groups = {}
    for key in keys:
        with suppress(TypeError, ValueError, OverflowError):  # That reading cannot be a key.
            groups[key] = key_group(key)
    wanted = {n: state.groups[n] for n in groups.values() if n in state.groups}
    for _, data in read_blobs(store, wanted):
        group = _decode_group(data)
        for key in groups:
            if key in group.values or key in group.timers:
                yield _entry(key, group, state.shape)


def _readings(value: Any) -> list[Any]:
    """Every key that a JSON value may stand for, since a checkpoint does not say their type."""
    if isinstance(value, list):
        return list(islice(product(*map(_readings, value)), MAX_KEY_READINGS))
    keys = [value]
    if isinstance(value, str):
        for parse in (str.encode, UUID, date.fromisoformat, datetime.fromisoformat):
            with suppress(ValueError):
                keys.append(parse(value))
    return keys


def _entry(key: Any, group: KeyGroup, shape: str) -> Entry:
    stored = group.values.get(key)
    if stored and shape.startswith("Session"):
        windows = msgspec.msgpack.decode(stored, type=list[tuple[int, int, Raw]])
    elif stored and (size := re.match(r"(?:Tumbling|Sliding)\(([0-9.]+)", shape)):
        size_micros = round(float(size[1]) * MICROS)
        by_end = msgspec.msgpack.decode(stored, type=dict[int, Raw])
        windows = [(end - size_micros, end, by_end[end]) for end in sorted(by_end)]
    else:
        timers = map(to_datetime, sorted(group.timers.get(key, ())))
        return Entry(_plain(key), _unpacked(stored) if stored else None, list(timers))
    state = [
        {"start": to_datetime(start), "end": to_datetime(end), "value": _unpacked(value)}
        for start, end, value in windows
    ]
    return Entry(_plain(key), state, [])


def _unpacked(packed: Raw) -> Any:
    try:
        return _plain(msgspec.msgpack.decode(packed))
    except (TypeError, msgspec.DecodeError):
        # A dict whose keys are Structs has no form without its type.
        return f"MessagePack {bytes(packed).hex()}"


def _plain(value: Any) -> Any:
    """As JSON can hold it: bytes, and the keys of a dict, become text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    return value


def _time(micros: int) -> datetime | None:
    return to_datetime(micros) if micros > BEFORE_TIME else None
