"""Tells from a boot partition whether it is 64-bit Raspberry Pi OS, and which release."""

import re
import zlib
from enum import StrEnum

from firmware_profiles.flash.partition import Partition
from fleet_core.errors import InputError

KERNELS_32_BIT = {"kernel.img", "kernel7.img", "kernel7l.img"}  # the 32-bit system has kernel8.img as well
KERNELS_64_BIT = {"kernel8.img", "kernel_2712.img"}
WANTED = "Use Raspberry Pi OS (64-bit), Bookworm or Trixie"
MOST_KERNEL_BYTES = 128 << 20


class Release(StrEnum):
    BOOKWORM = "bookworm"
    TRIXIE = "trixie"

    @property
    def python(self) -> str:
        return "3.11" if self is Release.BOOKWORM else "3.13"


_BY_COMPILER = {b"12": Release.BOOKWORM, b"14": Release.TRIXIE}


def identify(boot: Partition, release: Release | None = None) -> Release:
    """A boot partition does not name its release, but its kernel names the release's compiler."""
    names = boot.names()
    if not {"config.txt", "cmdline.txt"} <= names or not names & (KERNELS_32_BIT | KERNELS_64_BIT):
        raise InputError(
            f"{boot.label}: not Raspberry Pi OS, whose boot partition has config.txt, cmdline.txt and kernel8.img. "
            f"{WANTED}; on any other system, use `wayside deploy`"
        )
    if narrow := names & KERNELS_32_BIT:
        raise InputError(f"{boot.label}: a 32-bit system (it has {min(narrow)}). {WANTED}")
    if release:
        return release
    banner = re.search(
        rb"Linux version \d[^\n\0]*?\(Debian (\d+)\.", _kernel(boot, min(names & KERNELS_64_BIT))
    )
    if not banner or banner[1] not in _BY_COMPILER:
        raise InputError(
            f"{boot.label}: its kernel is not that of Bookworm or Trixie. {WANTED}. "
            "If it is one of them with another kernel, say which with --release"
        )
    return _BY_COMPILER[banner[1]]


def _kernel(boot: Partition, name: str) -> bytes:
    data = boot.read(name)
    try:
        return zlib.decompressobj(wbits=31).decompress(data, MOST_KERNEL_BYTES)
    except zlib.error:
        return data
