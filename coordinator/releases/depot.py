"""The release files in the fleet's folder. All can be made again, by `wayside update sync` and by devices."""

import contextlib
import os
import re
import threading
from pathlib import Path
from typing import Literal

import msgspec

from coordinator.service.refusals import Conflict, NotFound
from fleet_core import release as r
from fleet_core.errors import InputError
from fleet_core.storage import write_durably

FOLDER = "releases"
UPLOAD_BYTES = 4 << 20  # in one request


class Heard(msgspec.Struct, frozen=True):
    standing: r.Standing
    at: float
    format: Literal[1] = 1


class Holding(msgspec.Struct, frozen=True):
    """How much of a bundle is here."""

    size_bytes: int
    whole: bool


class Depot:
    """Any thread may call it."""

    def __init__(self, home: Path) -> None:
        self._catalog_file = home / FOLDER / "catalog.json"
        self._bundles, self._devices = home / FOLDER / "bundles", home / FOLDER / "devices"
        self._writing, self._noting = threading.Lock(), threading.Lock()
        self._outlines: dict[str, list[r.Segment]] = {}
        self.catalog: r.Catalog | None = None
        with contextlib.suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
            self.catalog = msgspec.json.decode(self._catalog_file.read_bytes(), type=r.Catalog)

    def replace_catalog(self, catalog: r.Catalog) -> bool:
        """Only once every bundle that it names is here. Drops the others. False if it is no news."""
        try:
            wanted = catalog.unverified_index.digests
        except msgspec.MsgspecError as error:
            raise InputError(f"the catalog's index: {error}. Upgrade the coordinator") from None
        with self._writing:
            if catalog == self.catalog:
                return False
            refuse_older(catalog, self.catalog)
            if missing := [digest for digest in wanted if not self._bundle(digest).exists()]:
                raise Conflict(f"bundle {missing[0][:12]} is not here. Run `wayside update sync`")
            self._bundles.mkdir(parents=True, exist_ok=True)
            write_durably(self._catalog_file, msgspec.json.encode(catalog))
            self.catalog = catalog
            for path in self._bundles.iterdir():
                if path.name not in wanted:
                    path.unlink()
                    self._outlines.pop(path.name, None)
        return True

    def holding(self, digest: str) -> Holding:
        """Reads the bundle through, and drops one that the disk has damaged so that it is sent again."""
        path = self._bundle(digest)
        with self._writing:
            if path.exists() and r.digest_of(path) == digest:
                return Holding(path.stat().st_size, whole=True)
            path.unlink(missing_ok=True)
            self._outlines.pop(digest, None)
            return Holding(_size(path.with_suffix(".part")), whole=False)

    def append(self, digest: str, offset: int, total: int, piece: bytes) -> Holding:
        path = self._bundle(digest)
        part, end = path.with_suffix(".part"), offset + len(piece)
        with self._writing:
            if offset > _size(part) or end > total:
                raise Conflict(
                    f"this piece does not follow the {_size(part):,} bytes here. Repeat the command"
                )
            self._bundles.mkdir(parents=True, exist_ok=True)
            with part.open("ab") as file:
                file.truncate(offset)
                file.write(piece)
                file.flush()
                if end < total:
                    return Holding(end, whole=False)
                os.fsync(file.fileno())
            if r.digest_of(part) != digest:
                part.unlink()
                raise InputError("the bundle did not arrive as it was signed. Repeat the command")
            part.replace(path)
        return Holding(end, whole=True)

    def read(self, digest: str, offset: int, length: int) -> bytes:
        with self._present(digest).open("rb") as file:
            file.seek(offset)
            return file.read(min(length, r.PIECE_BYTES))

    def outline(self, digest: str) -> list[r.Segment]:
        with self._writing:
            if digest not in self._outlines:
                self._outlines[digest] = r.outline(self._present(digest))
            return self._outlines[digest]

    def note(self, device: str, heard: Heard) -> None:
        with self._noting, contextlib.suppress(OSError):  # a full disk must not fail a device's trial
            self._devices.mkdir(parents=True, exist_ok=True)
            write_durably(self._devices / f"{device}.json", msgspec.json.encode(heard))

    def standings(self) -> dict[str, Heard]:
        found = {}
        for path in self._devices.glob("*.json"):
            with contextlib.suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
                found[path.stem] = msgspec.json.decode(path.read_bytes(), type=Heard)
        return found

    def _bundle(self, digest: str) -> Path:
        if not re.match(r.SHA256, digest):
            raise NotFound("a bundle is named by its SHA-256. Give 64 hexadecimal digits")
        return self._bundles / digest

    def _present(self, digest: str) -> Path:
        if not (path := self._bundle(digest)).exists():
            raise NotFound(f"the coordinator has no bundle {digest[:12]}. Run `wayside update sync`")
        return path


def refuse_older(catalog: r.Catalog, held: r.Catalog | None) -> None:
    if held and held != catalog and held.revision >= catalog.revision:
        raise Conflict(
            f"the coordinator holds another revision {held.revision} of the releases, and these keys' folder has "
            f"{catalog.revision}. Give the newest copy of the folder with --keys"
        )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
