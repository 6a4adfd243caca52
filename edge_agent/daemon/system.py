"""What the agent asks of the operating system: one instance for each state folder, and systemd's watchdog."""

import contextlib
import fcntl
import functools
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from fleet_core.errors import InputError


@contextlib.contextmanager
def sole_use_of(state: Path) -> Iterator[None]:
    """Two agents on one ledger could spend the same budget twice. The lock dies with its process."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"{state}: {error.strerror}. Give another folder with --state") from None
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{state}: another agent is running here. Stop it, or give another --state"
            ) from None
        yield
    finally:
        os.close(folder)


@functools.cache
def claim_notifications() -> str | None:
    """systemd's socket, taken out of the environment so that no child writes to it."""
    return os.environ.pop("NOTIFY_SOCKET", None)


def notify(message: str) -> None:
    """As sd_notify(3). Outside systemd it does nothing."""
    if address := claim_notifications():
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
