"""The store: migrations on opening, and transactions. Its file is the database itself, or says where that is."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from coordinator.store.engine import Access, Engine, StoreUnwritable
from coordinator.store.migrations import MIGRATIONS, TABLES
from coordinator.store.sqlite import Sqlite
from fleet_core.errors import InputError

__all__ = ["ELSEWHERE", "Store", "StoreUnwritable"]

ELSEWHERE = b"wayside store elsewhere 1\n"  # followed by a PostgreSQL address
PAGE_ROWS = 32  # of a copy, whose rows may each hold a model

T = TypeVar("T")


class Store:
    def __init__(
        self, place: Path | str, create: bool = False, migrations: Sequence[str] = MIGRATIONS
    ) -> None:
        """`place` is the store's file, or a PostgreSQL address."""
        with contextlib.ExitStack() as on_failure:
            try:
                engine = self._engine = _open(place, create)
                on_failure.callback(engine.close)
                done = engine.version()
                if done > len(migrations):
                    raise InputError(
                        f"{engine.name}: written by a newer Wayside (schema {done}). Upgrade this one"
                    )
                if not (done or create):
                    raise InputError(f"{engine.name}: it holds no fleet. Restore a backup")
                for version, script in enumerate(migrations[done:], done + 1):
                    engine.migrate(script, version)
            except sqlite3.DatabaseError as error:
                raise InputError(f"{place}: damaged ({error}). Restore a backup") from None
            on_failure.pop_all()
        self.name = engine.name

    @contextlib.contextmanager
    def transaction(self, access: Access = "write") -> Iterator[None]:
        try:
            self._engine.begin(access)
            yield
            self._engine.run("COMMIT")
        finally:
            self._engine.rollback()

    def execute(self, statement: str, *values: object) -> None:
        self._engine.run(statement, values)

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next((next(iter(row.values())) for row in self.rows(query, *values)), None)

    def rows(self, query: str, *values: object) -> list[dict[str, Any]]:
        return self._engine.run(query, values)

    def records(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [msgspec.convert(row, kind, strict=False) for row in self.rows(query, *values)]

    def copy_to(self, place: Path | str) -> None:
        """A consistent copy in a new store of either kind, which does not hold up a writer."""
        with Store(place, create=True) as copy, copy.transaction(), self.transaction("read"):
            if copy.value("SELECT count(*) FROM fleet"):
                raise InputError(f"{copy.name}: it already holds a fleet. Give an empty database")
            for table, key in TABLES.items():
                for row in self._all_of(table, key):
                    marks = ", ".join("?" * len(row))
                    copy.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())

    def _all_of(self, table: str, key: tuple[str, ...]) -> Iterator[dict[str, Any]]:
        columns, marks = ", ".join(key), ", ".join("?" * len(key))
        order = f"ORDER BY {columns} LIMIT {PAGE_ROWS}"
        page = self.rows(f"SELECT * FROM {table} {order}")
        while page:
            yield from page
            last = [page[-1][column] for column in key]
            page = self.rows(f"SELECT * FROM {table} WHERE ({columns}) > ({marks}) {order}", *last)

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _open(place: Path | str, create: bool) -> Engine:
    if isinstance(place, Path) and not create:
        if not place.exists():
            raise InputError(f"{place}: missing. Run this on the coordinator's host, or restore a backup")
        # Closing a database's file would drop this process's locks on it, and none is this small.
        if place.stat().st_size < 4096 and (text := place.read_bytes()).startswith(ELSEWHERE):
            place = text.removeprefix(ELSEWHERE).decode().strip()
    if isinstance(place, Path):
        return Sqlite(place, create)
    try:
        from coordinator.store.postgres import Postgres
    except ModuleNotFoundError:
        raise InputError(
            "psycopg is missing. Install the postgres extra: pip install '.[postgres]'"
        ) from None
    return Postgres(place)
