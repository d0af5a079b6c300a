"""Where one step's state goes once memory is full: SQLite, used as scratch space."""

import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from streamlet._api.errors import JobFailed, describe, report
from streamlet._state.rows import Rows
from streamlet._state.timers import CLOCKS, NEVER, Clock

IDS_A_QUERY = 500
_SETUP = """
    pragma journal_mode = off;
    pragma synchronous = off;
    pragma locking_mode = exclusive;
    pragma secure_delete = off;
    pragma cache_size = -{cache_kib};
    create table keys (id blob primary key, row blob, due0 int, due1 int, due2 int) without rowid;
    create index by_due0 on keys (due0) where due0 is not null;
    create index by_due1 on keys (due1) where due1 is not null;
    create index by_due2 on keys (due2) where due2 is not null;
    create table entries (id blob primary key, row blob) without rowid;
    create table changes (id blob primary key, row blob) without rowid;
    begin;
"""


class Disk:
    """Its file is made at the first write, and unlinked at once, so not even a crash leaves it.

    A key is in memory or in `keys`, never both. `changes` has a second copy of each row that left
    memory before a checkpoint had saved it. Calls run on the worker's thread.
    """

    def __init__(self, directory: str | None, cache_bytes: int) -> None:
        self.keys = 0
        self.misses = 0
        self.earliest_due = [NEVER for _ in CLOCKS]
        """On each clock, no key here has a timer, or the end of its ttl, before this time."""
        self._directory = directory
        self._cache_bytes = cache_bytes
        self._connection: sqlite3.Connection | None = None

    @property
    def is_used(self) -> bool:
        return self._connection is not None

    def size_bytes(self) -> int:
        if not self.is_used:
            return 0
        pragmas = ("page_count", "freelist_count", "page_size")
        pages, free, page_bytes = (self._run(f"pragma {name}")[0][0] for name in pragmas)
        return int((pages - free) * page_bytes)

    def put_keys(self, rows: list[tuple[Any, ...]]) -> None:
        """Each is an id, its row, and for each clock when it is next due, or None."""
        self._run_each("insert into keys values (?, ?, ?, ?, ?)", sorted(rows))
        self.keys += len(rows)
        for clock, times in enumerate(list(zip(*rows, strict=True))[2:]):
            self.earliest_due[clock] = min({self.earliest_due[clock], *times} - {None})

    def take_keys(self, ids: Sequence[bytes]) -> Rows:
        """Remove and return those that are here."""
        self.misses += len(ids)
        found = []
        for start in range(0, len(ids), IDS_A_QUERY):
            some = ids[start : start + IDS_A_QUERY]
            where = f"where id in ({','.join('?' * len(some))})"
            if rows := self._run(f"select id, row from keys {where}", some):
                self._run(f"delete from keys {where}", some)
                found += rows
        self.keys -= len(found)
        return _rows(found)

    def take_due(self, clock: Clock, before: int, most: int) -> Rows:
        """The keys that are due first."""
        due = f"due{clock}"
        query = f"select id, {due} from keys where {due} is not null order by {due} limit ?"
        first = self._run(query, [most + 1])
        ids = [id for id, time in first[:most] if time < before]
        self.earliest_due[clock] = first[len(ids)][1] if first[len(ids) :] else NEVER
        return self.take_keys(ids)

    def put_entries(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        self._run_each("replace into entries values (?, ?)", rows)

    def delete_entry(self, id: bytes) -> None:
        self._run("delete from entries where id = ?", [id])

    def entries(self, start: bytes, stop: bytes, most: int) -> list[tuple[bytes, bytes]]:
        self.misses += 1
        query = "select id, row from entries where id >= ? and id < ? order by id limit ?"
        return self._run(query, [start, stop, most])

    def put_changes(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        self._run_each("replace into changes values (?, ?)", sorted(rows))

    def take_changes(self, most: int) -> Iterator[Rows]:
        if not self.is_used:
            return
        query, after = "select id, row from changes where id > ? order by id limit ?", b""
        while rows := self._run(query, [after, most]):
            after = rows[-1][0]
            yield _rows(rows)
        self._run("delete from changes")

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._open().execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _run_each(self, statement: str, values: Iterable[Sequence[Any]]) -> None:
        try:
            self._open().executemany(statement, values)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._directory:
                Path(self._directory).mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(prefix="streamlet-", dir=self._directory) as file:
                connection = sqlite3.connect(
                    file.name, isolation_level=None, check_same_thread=False
                )
                connection.executescript(_SETUP.format(cache_kib=max(64, self._cache_bytes >> 10)))
            self._connection = connection
        return self._connection

    def _failure(self, error: Exception) -> JobFailed:
        directory = self._directory or tempfile.tempdir or "the temporary folder"
        problem = f"state that does not fit in memory cannot be kept in {directory}"
        fix = "make room there, pass another --state-dir, or raise --state-memory"
        return JobFailed(report(f"{problem}: {describe(error)}", fix))


def _rows(pairs: list[tuple[bytes, bytes]]) -> Rows:
    return Rows([id for id, _ in pairs], [row for _, row in pairs])
