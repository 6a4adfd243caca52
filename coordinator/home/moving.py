"""Moves a fleet's store to a PostgreSQL server. A backup and a restore bring it back into one file."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from coordinator.home import folder
from coordinator.store.database import ELSEWHERE, Store, StoreUnwritable
from fleet_core.errors import InputError
from fleet_core.storage import write_durably


def move_store(home: folder.Home, url: str) -> None:
    """Until the last step, which is one rename, the old store is the fleet's."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError("give the database as postgresql://USER@HOST/DATABASE")
    with alone_in(home):
        try:
            with Store(home / folder.STORE) as store:
                store.copy_to(url)
            write_durably(home / folder.STORE, ELSEWHERE + url.encode() + b"\n")
        except (OSError, StoreUnwritable) as error:
            raise InputError(f"cannot move the store ({error}). It stays where it was") from None


@contextlib.contextmanager
def alone_in(home: folder.Home) -> Iterator[None]:
    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{home.path}: a coordinator is already running here. Stop it first") from None
        yield
    finally:
        os.close(descriptor)
