"""Lays a disk image out as Raspberry Pi OS does: a master boot record, a FAT boot partition, then Linux's."""

import struct
import subprocess
from collections.abc import Mapping
from pathlib import Path

from firmware_profiles.flash.partition import InImage

MIB, SECTOR = 1 << 20, 512
BOOT_OFFSET = 8 * MIB
DISK_ID = 0x57A751DE
CMDLINE = f"console=serial0,115200 console=tty1 root=PARTUUID={DISK_ID:08x}-02 rootfstype=ext4 fsck.repair=yes rootwait"


def stock_files(release: str, kernel: bytes) -> dict[str, bytes]:
    """Those of a fresh card's boot files that bear on the first boot."""
    files = {"config.txt": b"arm_64bit=1\n", "cmdline.txt": f"{CMDLINE}\n".encode(), "kernel8.img": kernel}
    if release == "trixie":
        files["cmdline.txt"] = f"{CMDLINE} resize\n".encode()
        files["meta-data"] = b"dsmode: local\ninstance_id: rpios-image\n"
        files["user-data"] = b"#cloud-config\n\n#hostname: raspberrypi\n"
    return files


def write_disk(
    path: Path, boot_files: Mapping[str, bytes], boot_mib: int, root_mib: int, root: Path | None = None
) -> None:
    """With no `root` folder, the second partition is left blank."""
    extents = ((0x0C, BOOT_OFFSET, boot_mib * MIB), (0x83, root_offset(boot_mib), root_mib * MIB))
    table = b"".join(
        struct.pack("<4xB3xII", kind, at // SECTOR, size // SECTOR) for kind, at, size in extents
    )
    with path.open("wb") as file:
        file.write(struct.pack("<440xI2x64s2s", DISK_ID, table, b"\x55\xaa"))
        file.truncate(root_offset(boot_mib) + root_mib * MIB)
    fat = ["-F"] if boot_mib > 64 else []  # FAT32 has a least size
    geometry = ["-T", str(boot_mib * MIB // SECTOR), "-h", "64", "-s", "32", "-v", "bootfs", *fat]
    subprocess.run(["mformat", "-i", f"{path.name}@@{BOOT_OFFSET}", *geometry], cwd=path.parent, check=True)
    for name, data in boot_files.items():
        boot_partition(path).write(name, data)
    if root:
        options = [
            "-q",
            "-F",
            "-t",
            "ext4",
            "-L",
            "rootfs",
            "-E",
            f"offset={root_offset(boot_mib)},nodiscard",
        ]
        subprocess.run(["mke2fs", *options, "-d", root, path, f"{root_mib}M"], check=True)


def boot_partition(path: Path) -> InImage:
    return InImage(path, BOOT_OFFSET, str(path))


def root_offset(boot_mib: int) -> int:
    return BOOT_OFFSET + boot_mib * MIB
