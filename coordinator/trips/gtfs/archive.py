"""Finds a feed's tables in a zip file or a folder, at whatever depth the agency put them."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from coordinator.trips.table import Table
from fleet_core.errors import InputError

MOST_BYTES = 4 << 30  # of one table, unpacked
MOST_PACKING = 200  # timetables pack about 10 to 1, and rarely 50
Member = tuple[int, Callable[[], IO[bytes]]]


class Archive:
    def __init__(self, path: Path, members: dict[PurePosixPath, Member]) -> None:
        homes = {name.parent for name in members if name.name.lower() == "stop_times.txt"}
        if len(homes) > 1 or (not homes and any(name.suffix == ".zip" for name in members)):
            raise InputError(f"{path}: holds other feeds. Unpack it, and give each feed on its own")
        if not homes:
            raise InputError(
                f"{path}: has no stop_times.txt, so it is not a whole GTFS feed. Download it again"
            )
        self.path = path
        self._members = {name.name.lower(): one for name, one in members.items() if name.parent in homes}

    def optional(self, name: str, *columns: str) -> Table:
        place = f"{self.path}: {name}"
        if name not in self._members:
            return Table.empty(place)
        size, open_member = self._members[name]
        if size > MOST_BYTES:
            raise InputError(f"{place}: over 4 GiB. Cut the feed down to your region")
        if self.path.is_file() and size > (1 << 24) + MOST_PACKING * self.path.stat().st_size:
            raise InputError(f"{place}: unpacks to over {MOST_PACKING} times the zip's size. Check the feed")
        with open_member() as file:
            return Table.read(place, file, columns)

    def required(self, name: str, *columns: str) -> Table:
        if not len(table := self.optional(name, *columns)):
            raise InputError(f"{self.path}: {name} is missing or has no rows. Every GTFS feed needs it")
        return table


def feed_files(path: Path) -> list[Path]:
    return sorted([*path.glob("*.[tT][xX][tT]"), *path.glob("*/*.[tT][xX][tT]")]) if path.is_dir() else [path]


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    members: dict[PurePosixPath, Member]
    try:
        if path.is_dir():
            members = {
                PurePosixPath(one): (one.stat().st_size, partial(io.FileIO, one)) for one in feed_files(path)
            }
            yield Archive(path, members)
            return
        with zipfile.ZipFile(path) as packed:
            members = {
                PurePosixPath(one.filename.replace("\\", "/")): (one.file_size, partial(packed.open, one))
                for one in packed.infolist()
            }
            yield Archive(path, members)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path}: not a readable zip file ({error}). Download it again, or give the unpacked folder"
        ) from None
