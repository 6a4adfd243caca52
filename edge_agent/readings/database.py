"""The readings on disk: SQLite, with a row for each time slot and small records beside them.

A commit appends a few pages to the write-ahead log and syncs once. Pages of evicted days are used again, so a
full store stops growing.
"""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet_core.errors import InputError

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE slots (time_s INTEGER PRIMARY KEY, readings BLOB NOT NULL);
CREATE TABLE records (name TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PRAGMAS = (
    "locking_mode = EXCLUSIVE",  # needs no shared-memory file, so it opens on a full disk
    "journal_mode = WAL",
    "synchronous = FULL",
    "cache_size = -256",
    "wal_autocheckpoint = 256",
    "journal_size_limit = 2097152",
    "temp_store = MEMORY",
)


class Database:
    """One thread at a time. Failed writes raise OSError and change nothing."""

    def __init__(self, path: Path) -> None:
        try:
            self._link = sqlite3.connect(path, timeout=0, check_same_thread=False)
            for pragma in _PRAGMAS:
                self._link.execute(f"PRAGMA {pragma}")
            (found,) = self._link.execute("PRAGMA user_version").fetchone()
            if not found:
                self._link.executescript(_SCHEMA)
            (verdict,) = self._link.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError as error:
            raise InputError(
                f"{path}: cannot open the store ({error}). Check its folder and the disk"
            ) from None
        except sqlite3.DatabaseError as error:
            found, verdict = FORMAT, str(error)
        if found > FORMAT:
            raise InputError(f"{path}: the store is in format {found}, from a newer release. Upgrade Wayside")
        if verdict != "ok":
            raise InputError(
                f"{path}: the store is damaged ({verdict[:80]}). Move it away to start an empty one"
            )

    def slots(self) -> Iterator[tuple[int, bytes]]:
        return self._link.execute("SELECT time_s, readings FROM slots")

    def records(self) -> dict[str, bytes]:
        return dict(self._link.execute("SELECT name, body FROM records"))

    def commit(self, slots: Mapping[int, bytes | None], records: Mapping[str, bytes | None]) -> None:
        """All or nothing. None deletes."""
        try:
            with self._link:
                for table, key, rows in (("slots", "time_s", slots), ("records", "name", records)):
                    gone = [(name,) for name, body in rows.items() if body is None]
                    self._link.executemany(f"DELETE FROM {table} WHERE {key} = ?", gone)
                    kept = [row for row in rows.items() if row[1] is not None]
                    self._link.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", kept)
        except sqlite3.OperationalError as error:
            # Emptying the log lets the next commit reuse its space.
            with contextlib.suppress(sqlite3.OperationalError):
                self._link.execute("PRAGMA wal_checkpoint(RESTART)")
            raise OSError(str(error)) from None

    def close(self) -> None:
        self._link.close()
