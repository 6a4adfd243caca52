"""The store on a PostgreSQL server, in a schema of its own. A lost connection is made again at the next use."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow, dict_row

from coordinator.store.engine import Access, StoreUnwritable
from fleet_core.errors import InputError

SCHEMA = "wayside"
# So that a silent server pauses the coordinator, and does not hang it.
PATIENCE = {"connect_timeout": 5, "tcp_user_timeout": 20_000, "keepalives_idle": 10, "keepalives_interval": 5}
DIALECT = {
    r"\bINTEGER\b": "BIGINT",
    r"\bREAL\b": "DOUBLE PRECISION",
    r"\bBLOB\b": "BYTEA",
    r"\bTEXT\b": 'TEXT COLLATE "C"',
    r" WITHOUT ROWID| AUTOINCREMENT": "",
}


class Postgres:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise InputError("not a PostgreSQL address. Write postgresql://USER@HOST/DATABASE") from None
        self.name = f"PostgreSQL at {given.get('host', 'localhost')}, database {given.get('dbname', '')}"
        local = str(given.get("host", "/")).startswith(("/", "localhost", "127.", "::1"))
        self._options: dict[str, Any] = PATIENCE | ({} if local else {"sslmode": "verify-full"}) | given
        self._db: psycopg.Connection[DictRow] | None = None
        self._in_transaction = False

    def run(self, statement: str, values: Sequence[object] = ()) -> list[dict[str, Any]]:
        # PostgreSQL's text cannot hold a NUL.
        sent = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]
        with self._connection() as db:
            cursor = db.execute(_translated(statement).encode(), sent or None)
            return cursor.fetchall() if cursor.description else []

    def begin(self, access: Access) -> None:
        self.run("BEGIN" if access == "write" else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self._in_transaction = True

    def rollback(self) -> None:
        self._in_transaction = False
        if self._db and not self._db.closed and self._db.info.transaction_status != TransactionStatus.IDLE:
            self.run("ROLLBACK")

    def version(self) -> int:
        if not self.run("SELECT to_regclass('schema_version') AS found")[0]["found"]:
            return 0
        return int(self.run("SELECT max(version) AS version FROM schema_version")[0]["version"])

    def migrate(self, script: str, version: int) -> None:
        """Statements that are sent together are one transaction."""
        self.run(
            f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}; CREATE TABLE IF NOT EXISTS schema_version (version INTEGER); "
            f"{script}; INSERT INTO schema_version VALUES ({version})"
        )

    def close(self) -> None:
        if self._db:
            self._db.close()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[DictRow]]:
        try:
            if self._db is None or (self._db.closed and not self._in_transaction):
                self._db = psycopg.connect(
                    autocommit=True, row_factory=dict_row, cursor_factory=psycopg.RawCursor, **self._options
                )
                self._db.execute(f"SET search_path = {SCHEMA}; SET synchronous_commit = on")
            yield self._db
        except (
            psycopg.OperationalError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.errors.InsufficientPrivilege,
        ) as error:
            self.close()  # after a failover, the next connection finds the new primary
            raise StoreUnwritable(f"{self.name}: {str(error).splitlines()[0]}") from None


@lru_cache(256)
def _translated(statement: str) -> str:
    places = itertools.count(1)
    statement = re.sub(r"\?(\d*)", lambda found: f"${found[1] or next(places)}", statement)
    for sqlite, postgres in DIALECT.items():
        statement = re.sub(sqlite, postgres, statement)
    return statement
