"""Image files. The input is only read; each output is made out of sight, and appears whole or not at all."""

import contextlib
import gzip
import io
import lzma
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from firmware_profiles.flash.partition import InImage
from firmware_profiles.flash.plan import Order, Plan, make_plan
from firmware_profiles.flash.system import WANTED
from fleet_core.errors import InputError

SECTOR = 512
BLOCK = 1 << 20
_FAT_TYPES, _LINUX_TYPE = {0x06, 0x0B, 0x0C, 0x0E}, 0x83
_ZEROS = bytes(BLOCK)


@dataclass(frozen=True)
class Master:
    """A private copy of the input with the bundle in it, from which each board's image is made."""

    path: Path
    boot_offset: int
    plan: Plan

    def check_room(self, count: int) -> None:
        each, free = self.path.stat().st_blocks * SECTOR, shutil.disk_usage(self.path.parent).free
        if count * each > free:
            raise InputError(
                f"{self.path.parents[1]}: {count} images need {count * each / 1e9:.1f} GB, and {free / 1e9:.1f} "
                "are free. Write to a larger disk, or card by card with --device or --boot"
            )

    def personalize(self, name: str, token: str) -> Path:
        """One board's image, beside the master until the next call. It holds a token, so only we may read it."""
        draft = self.path.with_name("board.img")
        with self.path.open("rb") as source:
            _copy_sparsely(source, draft)
        self.plan.write_board(InImage(draft, self.boot_offset, name), name, token)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        return draft


@contextlib.contextmanager
def open_master(image: Path, order: Order, scratch: Path) -> Iterator[Master]:
    """`image` may be compressed by xz or gzip. The copy lies in a hidden folder in `scratch` while it is open."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".wayside-") as folder:
        copy = Path(folder) / "master.img"
        try:
            with _open(image) as source:
                boot_offset, end = _layout(source.read(SECTOR), image)
                source.seek(0)
                _copy_sparsely(source, copy)
        except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{image}: damaged or cut short. Download it again") from None
        if copy.stat().st_size < end:
            raise InputError(f"{image}: cut short; its partitions need {end:,} bytes. Download it again")
        boot = InImage(copy, boot_offset, str(image))
        plan = make_plan(boot, order)
        plan.write_bundle(boot)
        yield Master(copy, boot_offset, plan)


def _open(image: Path) -> io.BufferedIOBase:
    if not image.is_file():
        raise InputError(f"{image}: no such file. Give a Raspberry Pi OS image, as .img or .img.xz")
    with image.open("rb") as file:
        magic = file.read(6)
    if magic == b"\xfd7zXZ\0":
        return lzma.open(image)
    return gzip.open(image) if magic[:2] == b"\x1f\x8b" else image.open("rb")


def _layout(sector: bytes, image: Path) -> tuple[int, int]:
    """Where the boot partition begins and the last partition ends, in bytes, from the master boot record."""
    if len(sector) == SECTOR and sector.endswith(b"\x55\xaa"):
        table = list(struct.iter_unpack("<4xB3xII", sector[446:510]))
        if table[0][0] in _FAT_TYPES and table[1][0] == _LINUX_TYPE:
            return SECTOR * table[0][1], SECTOR * max(start + size for _, start, size in table)
    raise InputError(
        f"{image}: not a Raspberry Pi OS image, which has a FAT partition and then a Linux one. {WANTED}"
    )


def _copy_sparsely(source: io.BufferedIOBase, path: Path) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as target:
        while block := source.read(BLOCK):
            if block == _ZEROS:
                target.seek(BLOCK, os.SEEK_CUR)
            else:
                target.write(block)
        target.truncate()
