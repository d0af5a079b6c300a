"""How one step's state is laid out in rows, and how older rows are migrated to that."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamlet._api.errors import JobFailed, describe, printable, report, user_lines
from streamlet._api.steps import FoldStep, KeyedStep, ProcessStep
from streamlet._api.windows import Session
from streamlet._plan.state_types import MAP, has_kind, is_mutable, map_types, schema_of
from streamlet._state.rows import Rows, entry_prefix, is_entry, key_of, pack_row, unpack_row
from streamlet._state.subkeys import pack_subkey
from streamlet._state.values import ValueCodec, decode_plain
from streamlet._store.manifest import KeyedState

ON_TIMER = "on_timer"
"""In a stored schema, says that its rows may hold timers that need that function."""


class Layout:
    """What a key's row holds. A new kind of keyed step says so here, and in `_migrate_value`."""

    def __init__(self, step: KeyedStep) -> None:
        self.step = step
        self.schema = schema_of(step)
        self.is_mutable = is_mutable(self.schema)
        self.ttl_micros = step.ttl_micros if isinstance(step, ProcessStep) else None
        if isinstance(step, ProcessStep) and step.on_timer:
            self.schema[ON_TIMER] = "Function"
        self._window = step.window if isinstance(step, FoldStep) else None
        self.shape = repr(self._window) if self._window else "process"
        types = map_types(step)
        self.is_map = types is not None
        self._subkey_type, value = types or (None, step.state_type)
        row: Any = value
        if self.is_map:
            row = int  # How many entries there are. Each has a row of its own.
        elif isinstance(self._window, Session):
            row = list[tuple[int, int, value]]  # type: ignore[valid-type]
        elif self._window:
            row = dict[int, value]  # type: ignore[valid-type]
        plain = not has_kind(self.schema, {"DateTime", "Time", "Any"})
        self.rows = ValueCodec(row, equality_suffices=plain)
        self.values = ValueCodec(value, equality_suffices=plain)
        """For one of the user's values: a key's, a window's or an entry's."""

    def pack_subkey(self, subkey: Any) -> bytes:
        return pack_subkey(msgspec.convert(subkey, self._subkey_type, builtin_types=(bytes,)))

    def migrate(self, rows: Rows, stored: KeyedState) -> Rows:
        """Pass each stored value through the step's `migrate`."""
        was_map = any(schema["state"] == MAP for schema in stored.schemas())
        migrated: dict[bytes, bytes] = {}
        for id, row in zip(*rows, strict=True):
            try:
                migrated.update(self._migrate_row(id, row, was_map))
            except Exception as error:
                subject = printable(f'the state of "{self.step.name}" for the key {key_of(id)!r}')
                fix = "mend migrate=, or go back to the old job: its checkpoint is as it was"
                problem = f"{subject} could not be migrated: {describe(error)}"
                raise JobFailed(report(problem, *user_lines(error), fix)) from error
        return Rows.sorted(migrated)

    def _migrate_row(self, id: bytes, row: bytes, was_map: bool) -> Iterator[tuple[bytes, bytes]]:
        value, timers, last_seen = unpack_row(row)
        if value and (is_entry(id) or not was_map):
            new = self._migrate_value(decode_plain(value))
            if is_entry(id):
                value = self.values.encode(new)
            elif self.is_map:
                if not isinstance(new, Mapping):
                    raise TypeError(f"a MapState is made from a dict, not a {type(new).__name__}")
                prefix = entry_prefix(key_of(id))
                entries = {self.pack_subkey(subkey): item for subkey, item in new.items()}
                yield from ((prefix + s, self.values.encode(item)) for s, item in entries.items())
                value = self.rows.encode(len(entries)) if entries else b""
            else:
                value = self.rows.encode(new)
        if row := pack_row(value, timers, last_seen):
            yield id, row

    def _migrate_value(self, old: Any) -> Any:
        migrate = self.step.migrate
        assert migrate
        if isinstance(self._window, Session):
            return [(start, end, migrate(value)) for start, end, value in old]
        return {end: migrate(value) for end, value in old.items()} if self._window else migrate(old)
