"""The embedded store: one file, in which a transaction is on the disk when it returns."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from coordinator.store.engine import Access, StoreUnwritable
from fleet_core.errors import InputError

APPLICATION_ID = int.from_bytes(b"Ways")
WAL_LIMIT_BYTES = 16 << 20


class Sqlite:
    def __init__(self, path: Path, create: bool) -> None:
        self.name = str(path)
        if create:
            path.touch(0o600)
        self._db = sqlite3.connect(path, isolation_level=None, timeout=5)
        self._db.row_factory = sqlite3.Row
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if create:
                self.run(f"PRAGMA application_id = {APPLICATION_ID}")
            if self.run("PRAGMA application_id")[0]["application_id"] != APPLICATION_ID:
                raise InputError(f"{path}: not a Wayside store. Restore a backup")
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
                self.run(f"PRAGMA {pragma}")
            self.run(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}")
            on_failure.pop_all()

    def run(self, statement: str, values: Sequence[object] = ()) -> list[dict[str, Any]]:
        with _writing():
            return [dict(row) for row in self._db.execute(statement, values)]

    def begin(self, access: Access) -> None:
        self.run("BEGIN IMMEDIATE" if access == "write" else "BEGIN")

    def rollback(self) -> None:
        with _writing():
            self._db.rollback()

    def version(self) -> int:
        return int(self.run("PRAGMA user_version")[0]["user_version"])

    def migrate(self, script: str, version: int) -> None:
        with _writing():
            self._db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT")

    def close(self) -> None:
        self._db.close()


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
