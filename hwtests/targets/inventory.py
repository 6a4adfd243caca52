"""The inventory: a TOML file with one `[targets.NAME]` table for each machine to test."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from firmware_profiles import load_profile
from firmware_profiles.deploy.ssh import Ssh
from fleet_core.errors import InputError
from fleet_core.profile import Profile
from fleet_core.settings import Settings, load_settings
from hwtests.targets.emulator import CORE_PARTS

Command = Annotated[str, Meta(min_length=1)]


class Entry(Settings, frozen=True):
    kind: Literal["ssh", "emulated", "local"] = "ssh"
    profile: str = ""  # a name, or a file beside the inventory
    # The rest is for boards over SSH.
    host: str | None = None  # [USER@]HOST, or a name from the SSH configuration
    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    identity: str | None = None  # a private key's file
    config: str | None = None  # in place of ~/.ssh/config
    folder: str | None = None  # in which the tests make one of their own. None: the user's home
    emulated: bool | None = None  # true for a virtual machine
    power_off: Command | None = None  # shell commands that run on this machine
    power_on: Command | None = None
    console: Command | None = None  # prints the serial console until it is ended

    def __post_init__(self) -> None:
        given = [name for name in self.__struct_fields__[2:] if getattr(self, name) is not None]
        if not self.profile:
            raise ValueError('no profile. Add a line such as profile = "pi4"')
        if self.kind != "ssh" and given:
            raise ValueError(f'{given[0]} is for boards over SSH. Remove it, or set kind = "ssh"')
        if self.kind == "ssh" and not self.host:
            raise ValueError('no host to dial. Add a line such as host = "pi@bench-1.local", or set kind')
        if (self.power_off is None) != (self.power_on is None):
            raise ValueError("a relay needs both power_off and power_on. Add the other")

    def ssh(self) -> Ssh:
        identity, config = (Path(file) if file else None for file in (self.identity, self.config))
        return Ssh(self.host or "", self.port, identity, config)


class _Outline(Settings, frozen=True):
    targets: Any = None


def load_inventory(path: Path) -> dict[str, tuple[Entry, Profile]]:
    """By name, in the file's order. Files that it names are looked for beside it."""
    tables = load_settings(_Outline, path).targets
    if not (tables and isinstance(tables, dict) and all(isinstance(one, dict) for one in tables.values())):
        raise InputError(f"{path}: give each target a table of its own, headed like [targets.bench-1]")
    inventory = {}
    for name, table in tables.items():
        try:
            inventory[name] = _load_entry(name, table, path.parent)
        except InputError as error:
            problem = re.sub(r"^(the command line|settings): ", "", str(error))
            raise InputError(f"{path}: [targets.{name}]: {problem}") from None
    return inventory


def _load_entry(name: str, table: dict[str, Any], beside: Path) -> tuple[Entry, Profile]:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError("not a name. Use up to 40 letters, digits, hyphens and underscores")
    entry = load_settings(Entry, flags=table)
    for key in ("identity", "config"):
        if given := getattr(entry, key):
            entry = replace(entry, **{key: str(beside.absolute() / Path(given).expanduser())})
    if entry.kind == "ssh":
        entry.ssh()  # which checks the host and the files
    profile = load_profile(beside / entry.profile if entry.profile.endswith(".toml") else entry.profile)
    if entry.kind == "emulated" and (profile.architecture != "aarch64" or profile.cpu.core not in CORE_PARTS):
        raise InputError(
            f"cannot emulate the processor of profile {profile.name}. "
            f"Choose an aarch64 profile whose cpu.core is one of {', '.join(CORE_PARTS)}"
        )
    return entry, profile
