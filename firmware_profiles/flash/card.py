"""Writes an image to a card: only a whole, removable disk that nothing is using, and only once confirmed."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firmware_profiles.flash.image import BLOCK
from fleet_core.errors import InputError

_COLUMNS = "NAME,PATH,TYPE,SIZE,MODEL,SERIAL,RM,HOTPLUG,RO,MOUNTPOINTS"
_SYSTEM_MOUNTS = {"/", "/boot", "/boot/efi", "/boot/firmware", "/home", "/usr", "/var", "[SWAP]"}


@dataclass(frozen=True)
class Card:
    path: Path
    size_bytes: int
    model: str
    serial: str

    def __str__(self) -> str:
        return f"{self.path} ({self.model or 'no model name'}, {self.size_bytes / 1e9:.1f} GB)"


def list_disks() -> list[dict[str, Any]]:
    """As lsblk gives them, each with its partitions and what is built on those."""
    try:
        listing = subprocess.run(["lsblk", "-Jbo", _COLUMNS], capture_output=True, check=True).stdout
        return list(json.loads(listing)["blockdevices"])
    except (OSError, subprocess.CalledProcessError):
        raise InputError(
            "--device needs Linux's lsblk, to tell a card from the system disk. Write an image with --out"
        ) from None


def find_card(path: Path, image_bytes: int = 0) -> Card:
    real = str(path.resolve())
    disk = next((one for one in list_disks() if real in (part["path"] for part in _tree(one))), None)
    if disk is None:
        raise InputError(f"{path}: not a disk. `lsblk` lists them; for an image file, use --out")
    mounts = sorted(filter(None, (place for part in _tree(disk) for place in part["mountpoints"])))
    if held := _SYSTEM_MOUNTS.intersection(mounts):
        raise InputError(f"{path}: this is the system disk, which holds {min(held)}. Give the card's device")
    if disk["path"] != real or disk["type"] != "disk":
        raise InputError(f"{path}: not a whole disk. Give the card itself, as in /dev/sdb")
    if not (disk["rm"] or disk["hotplug"]):
        raise InputError(f"{path}: not removable, so not a card. Give the card's device")
    if mounts:
        raise InputError(f"{path}: mounted at {mounts[0]}. If it is the card, unmount it first")
    if disk["ro"]:
        raise InputError(f"{path}: read-only. Slide the card's lock switch")
    card = Card(Path(real), disk["size"], (disk["model"] or "").strip(), disk["serial"] or "")
    if card.size_bytes < max(image_bytes, 1):
        raise InputError(f"{card}: too small for the image. Put in a card of 8 GB or more")
    if not os.access(real, os.R_OK | os.W_OK):
        raise InputError(f"{path}: permission denied. Run this with sudo, or write an image with --out")
    return card


def write_card(image: Path, card: Card) -> None:
    """The partition table is wiped first and written last, so a card that was pulled out early does not boot."""
    if find_card(card.path, image.stat().st_size) != card:
        raise InputError(f"{card.path}: another disk is there than the one confirmed. Start again")
    # O_EXCL has the kernel refuse a disk that is in use in any way that lsblk does not show.
    with image.open("rb") as source, os.fdopen(os.open(card.path, os.O_RDWR | os.O_EXCL), "r+b") as target:

        def settle() -> None:
            target.flush()
            os.fsync(target.fileno())

        head = source.read(BLOCK)
        target.write(bytes(len(head)))
        settle()
        while block := source.read(BLOCK):
            target.write(block)
        settle()
        os.posix_fadvise(
            target.fileno(), 0, 0, os.POSIX_FADV_DONTNEED
        )  # to read the card, not our cache of it
        source.seek(len(head))
        target.seek(len(head))
        while block := source.read(BLOCK):
            if target.read(len(block)) != block:
                raise InputError(f"{card}: does not read back what was written. Use another card")
        target.seek(0)
        target.write(head)
        settle()


def _tree(disk: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield disk
    for child in disk.get("children", ()):
        yield from _tree(child)
