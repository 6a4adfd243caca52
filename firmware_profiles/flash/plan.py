"""Checks all that can be checked before a token is made or a byte written, then writes a boot partition."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from firmware_profiles.bundle.kit import Kit, Site, choose_bundle
from firmware_profiles.bundle.provision import BUNDLE, INDEX
from firmware_profiles.flash.hook import FOLDER, READS, hook_files
from firmware_profiles.flash.partition import Mounted, Partition
from firmware_profiles.flash.system import Release, identify
from fleet_core.errors import InputError
from fleet_core.profile import Profile

MOST_ADDED_BYTES = 16 << 20
SPARE_BYTES = 2 << 20  # for the kit's small files, each of which takes a whole cluster


@dataclass(frozen=True)
class Order:
    """What the user asked for, for every board."""

    profile: Profile
    site: Site
    bundle: Path | None = None  # None builds it
    release: Release | None = None  # None reads it from the boot partition
    added: Mapping[str, bytes] = field(default_factory=dict)  # the user's own files, such as userconf.txt

    def __post_init__(self) -> None:
        if self.profile.architecture != "aarch64" or self.profile.name == "phone":
            raise InputError(
                f"{self.profile.name} is not a Raspberry Pi's profile. Choose one that is, or use `wayside deploy`"
            )


@dataclass(frozen=True)
class Plan:
    release: Release
    kit: Kit
    system_files: dict[str, bytes]  # the user's, then the hook

    def write_bundle(self, boot: Partition) -> None:
        boot.write(f"{FOLDER}/{BUNDLE}", self.kit.bundle)

    def write_board(self, boot: Partition, name: str, token: str) -> None:
        """The hook comes last: until then the partition boots as it did."""
        for file, data in self.kit.files(name, token).items():
            boot.write(f"{FOLDER}/{file}", data)
        for file, data in self.system_files.items():
            boot.write(file, data)


def read_added(paths: Iterable[Path]) -> dict[str, bytes]:
    """The user's own files for the boot partition, by their names there."""
    added: dict[str, bytes] = {}
    for path in paths:
        name = path.name.lower()
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name) or name in (FOLDER, *added):
            raise InputError(f"{path}: rename it. Use letters, digits, dots and hyphens, and each name once")
        if path.stat().st_size > MOST_ADDED_BYTES:
            raise InputError(f"{path}: over 16 MiB, so not a settings file. Leave it out")
        added[name] = path.read_bytes()
    return added


def make_plan(boot: Partition, order: Order) -> Plan:
    release, names = identify(boot, order.release), boot.names()
    if FOLDER in names:
        raise InputError(
            f"{boot.label}: already flashed{_flashed_for(boot)}. Take a fresh card or image, "
            f"or remove its {FOLDER} folder"
        )
    held = {name: boot.read(name) for name in READS if name in names}
    held |= {name: data for name, data in order.added.items() if name in READS}
    system_files = dict(order.added) | hook_files(held, boot.label)
    bundle = choose_bundle(order.profile, release.python, order.bundle)
    needed = bundle.stat().st_size + sum(map(len, system_files.values())) + SPARE_BYTES
    if (free := boot.free_bytes()) < needed:
        raise InputError(
            f"{boot.label}: the boot partition has {free >> 20} MiB free, and {(needed >> 20) + 1} are needed. "
            "Use a current image, whose boot partition has 512 MiB, or `wayside deploy`"
        )
    return Plan(release, Kit(bundle, order.profile, order.site), system_files)


def flash_mounted(boot: Mounted, plan: Plan, name: str, token: str) -> None:
    """On any failure the partition is put back as it was, as far as it can still be written."""
    names = boot.names()
    before = {file: boot.read(file) if file.lower() in names else None for file in plan.system_files}
    try:
        plan.write_bundle(boot)
        plan.write_board(boot, name, token)
    except BaseException:
        boot.remove_folder(FOLDER)
        for file, data in before.items():
            with contextlib.suppress(OSError):
                (boot.folder / file).unlink() if data is None else boot.write(file, data)
        raise


def _flashed_for(boot: Partition) -> str:
    try:
        return f" for {json.loads(boot.read(f'{FOLDER}/{INDEX}'))['name']!r}"
    except (InputError, OSError, ValueError, KeyError, TypeError):
        return ""
