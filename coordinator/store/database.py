"""The connection: migrations on opening, and transactions that are on the disk when they return."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from coordinator.store.migrations import MIGRATIONS
from fleet_core.errors import InputError

APPLICATION_ID = int.from_bytes(b"Ways")
WAL_LIMIT_BYTES = 16 << 20

T = TypeVar("T")


class StoreUnwritable(Exception):
    """The disk is full or failing. Nothing of the transaction was stored, and it may be tried again."""


class Store:
    def __init__(self, path: Path, create: bool = False, migrations: Sequence[str] = MIGRATIONS) -> None:
        self.path = path
        if create:
            path.touch(0o600)
        elif not path.exists():
            raise InputError(f"{path}: missing. Run this on the coordinator's host, or restore a backup")
        self._db = sqlite3.connect(path, isolation_level=None, timeout=5)
        self._db.row_factory = sqlite3.Row
        try:
            with _writing():
                self._prepare(create, migrations)
        except sqlite3.DatabaseError as error:
            self._db.close()
            raise InputError(f"{path}: damaged ({error}). Restore a backup") from None
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, create: bool, migrations: Sequence[str]) -> None:
        if create:
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        if self.value("PRAGMA application_id") != APPLICATION_ID:
            raise InputError(f"{self.path}: not a Wayside store. Restore a backup")
        done = self.value("PRAGMA user_version")
        if done > len(migrations):
            raise InputError(f"{self.path}: written by a newer Wayside (schema {done}). Upgrade this one")
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            self.execute(f"PRAGMA {pragma}")
        self.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}")
        for version, script in enumerate(migrations[done:], done + 1):
            self._db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with _writing():
            try:
                self._db.execute("BEGIN IMMEDIATE")
                yield
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()  # does nothing after a commit

    def execute(self, statement: str, *values: object) -> None:
        self._db.execute(statement, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def rows(self, query: str, *values: object) -> list[dict[str, Any]]:
        return [dict(row) for row in self._db.execute(query, values)]

    def records(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [msgspec.convert(row, kind, strict=False) for row in self.rows(query, *values)]

    def copy_to(self, path: Path) -> None:
        """A consistent copy, which does not hold up a writer."""
        with _writing():
            self.execute("VACUUM INTO ?", str(path))

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if (
            error.sqlite_errorcode == sqlite3.SQLITE_ERROR
        ):  # a mistake in the SQL, which waiting will not mend
            raise
        raise StoreUnwritable(str(error)) from None
