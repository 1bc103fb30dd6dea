"""The SQLite file of a gallery. SQLite has no checksums, so each row carries its own."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from lreid_jax.runtime import files, records
from lreid_jax.runtime.errors import Damaged
from lreid_jax.store.entries import Entry
from lreid_jax.store.segments import Ids

FORMAT = 2
# Paths are bytes, because a file's name need not be UTF-8.
TABLES = """
CREATE TABLE state (record TEXT);
CREATE TABLE segments (name TEXT PRIMARY KEY, ids BLOB);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, name BLOB, alias BLOB, camera TEXT, track TEXT, time, box TEXT,
    checksum INTEGER
);
CREATE INDEX entries_by_name ON entries (name);
INSERT INTO state VALUES (NULL);
"""
WAIT_SECONDS = 10  # Then Python gets a turn, as for Ctrl-C, and the wait goes on.
DISK_FAULTS = ("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "NOLFS")


class Database:
    """Its journal is SQLite's default one: a commit waits for the readers and they for it, and
    no log keeps what was erased."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self.path = connection, path

    @classmethod
    @contextlib.contextmanager
    def opened(cls, path: Path, mode: str = "rw") -> Iterator["Database"]:
        """The modes "rwc" and "memory" make a new one."""
        if mode == "rw" and not path.is_file():
            raise Damaged(path)
        address = f"{path.absolute().as_uri()}?mode={mode}"
        try:
            connection = sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, uri=True)
            with contextlib.closing(connection):
                connection.execute("PRAGMA secure_delete = ON")
                if mode != "rw":
                    connection.executescript(TABLES)
                yield cls(connection, path)
        except sqlite3.Error as error:
            if any(x in (getattr(error, "sqlite_errorname", None) or "") for x in DISK_FAULTS):
                raise files.write_failure(path, error) from error
            raise Damaged(path) from error

    def _in_turn(self, statement: str) -> Any:
        while True:
            try:
                return self._connection.execute(statement).fetchone()
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorname", None) != "SQLITE_BUSY":
                    raise

    def begin_reading(self) -> None:
        """From the next `state` on, no writer can commit until this database is closed."""
        self._connection.execute("BEGIN")

    def state(self) -> records.Record:
        with records.reading(self.path):
            record = json.loads(self._in_turn("SELECT record FROM state")[0])
            return records.verified(record, self.path, FORMAT, FORMAT)

    def commit(
        self,
        state: records.Record,
        *,
        gone: Iterable[int] = (),
        entries: Iterable[tuple[int, Entry]] = (),
        new_segments: Iterable[tuple[str, Ids]] = (),
        old_segments: Iterable[str] = (),
    ) -> None:
        run, many = self._connection.execute, self._connection.executemany
        self._in_turn("BEGIN EXCLUSIVE")
        many("DELETE FROM entries WHERE id = ?", ((id,) for id in gone))
        many("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (_row(*x) for x in entries))
        many("DELETE FROM segments WHERE name = ?", ((name,) for name in old_segments))
        many("INSERT INTO segments VALUES (?, ?)", ((x, ids.tobytes()) for x, ids in new_segments))
        run("UPDATE state SET record = ?", [json.dumps(records.sealed({"format": FORMAT} | state))])
        run("COMMIT")

    def rebuild(self) -> None:
        """Moving rows between pages can leave copies that `secure_delete` does not reach."""
        self._in_turn("VACUUM")

    def count(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM entries").fetchone()[0])

    def ids_of(self, segment: str) -> Ids:
        with records.reading(self.path):
            found = self._connection.execute("SELECT ids FROM segments WHERE name = ?", [segment])
            return np.frombuffer(found.fetchone()[0], "<i8")

    def entries(self, ids: Collection[int] | None = None) -> Iterator[tuple[int, Entry]]:
        run = self._connection.execute
        with records.reading(self.path):
            if ids is None:
                yield from map(_entry, run("SELECT * FROM entries"))
            for id in ids or ():
                yield _entry(run("SELECT * FROM entries WHERE id = ?", [id]).fetchone(), id)

    def ids_named(self, name: str) -> list[int]:
        found = self._connection.execute(
            "SELECT id FROM entries WHERE name = ?", [os.fsencode(name)]
        )
        entries = list(self.entries([id for (id,) in found]))
        if any(entry.name != name for _, entry in entries):
            raise Damaged(self.path)
        return [id for id, _ in entries]


def _checksum(row: Iterable[Any]) -> int:
    return int(xxhash.xxh3_64_intdigest(ascii(tuple(row)).encode())) >> 1  # SQLite's are signed.


def _row(id: int, entry: Entry) -> tuple[Any, ...]:
    name, alias, camera, track, time, box = entry
    paths = os.fsencode(name), alias and os.fsencode(alias)
    row = id, *paths, camera, track, time, box and json.dumps(box)
    return *row, _checksum(row)


def _entry(row: tuple[Any, ...], wanted: int | None = None) -> tuple[int, Entry]:
    id, name, alias, camera, track, time, box, checksum = row
    if checksum != _checksum(row[:-1]) or wanted not in (None, id):
        raise ValueError("an entry differs from its checksum")
    paths = os.fsdecode(name), alias and os.fsdecode(alias)
    return id, Entry(*paths, camera, track, time, box and tuple(json.loads(box)))
