"""Asks a running unit what it is, then sends it a kit and has it install that."""

import io
import shlex
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from firmware_profiles.bundle import provision
from firmware_profiles.bundle.build import PYTHONS
from firmware_profiles.bundle.kit import SYSTEM, Kit
from firmware_profiles.catalog import recognize
from firmware_profiles.deploy.ssh import Ssh
from fleet_core.errors import InputError
from fleet_core.profile import Profile

# The kit goes to the disk, since /tmp may be memory. Its folder is private, and goes whatever happens.
_INSTALL = (
    'set -e; mkdir -p "$1/var/tmp"; work=$(mktemp -d "$1/var/tmp/wayside.XXXXXX"); '
    "trap 'rm -rf \"$work\"' EXIT; trap exit HUP INT TERM PIPE; "
    f'tar -xmf - -C "$work"; python3 -I "$work/kit/{provision.SCRIPT}" install --enrol-now --root "$1/"'
)


class Facts(msgspec.Struct, frozen=True):
    """What `provision.probe` finds."""

    machine: str
    model: str
    python: str
    systemd: bool
    authority: str  # of the fleet that it was set up for, or empty
    name: str | None  # under which it is enrolled


@dataclass(frozen=True)
class Unit:
    ssh: Ssh
    root: PurePosixPath = (
        SYSTEM  # anywhere else, it is installed for the login's user, and no service is started
    )

    def __post_init__(self) -> None:
        if not self.root.is_absolute() or ".." in self.root.parts:
            raise InputError(f"--root {self.root}: give a whole path on the unit, as in /home/pi/trial")

    def examine(self, authority: str, profile: Profile | None) -> tuple[Facts, Profile]:
        """Changes nothing. With no profile given, the unit's own is found."""
        with Path(provision.__file__).open("rb") as script:
            answer = self.ssh.run(
                self._command("python3", "-I", "-", "probe", "--root", str(self.root)), script
            )
        try:
            facts = msgspec.json.decode(answer.strip().rpartition(b"\n")[2], type=Facts)
            own = recognize(facts.model, facts.machine)
            self._check(facts, authority, profile or own)
        except msgspec.MsgspecError:
            raise InputError(
                f"{self.ssh.destination}: its login runs no commands. Use another user"
            ) from None
        except InputError as error:
            raise InputError(f"{self.ssh.destination}: {error}") from None
        return facts, profile or own

    def install(self, kit: Kit, name: str, token: str | None) -> None:
        """The token travels inside the kit, and never on a command line."""
        with tempfile.TemporaryFile() as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                with kit.bundle.open("rb") as bundle:
                    archive.addfile(_entry(provision.BUNDLE, kit.bundle.stat().st_size), bundle)
                for file, data in kit.files(name, token).items():
                    archive.addfile(_entry(file, len(data)), io.BytesIO(data))
            packed.seek(0)
            self.ssh.run(self._command("sh", "-c", _INSTALL, "sh", str(self.root).rstrip("/")), packed)

    def launch_command(self) -> list[str]:
        """What the service would run, for an install under a folder."""
        places = {"--root": provision.PROGRAMS, "--state": provision.STATE, "--settings": provision.SETTINGS}
        flags = [word for flag, place in places.items() for word in (flag, str(self.root / place))]
        return ["python3", "-I", str(self.root / provision.PROGRAMS / "launcher.py"), *flags]

    def _check(self, facts: Facts, authority: str, profile: Profile) -> None:
        if facts.machine != profile.architecture:
            raise InputError(
                f"it is {facts.machine}, but the {profile.name} profile is for {profile.architecture}. "
                "Choose another, or leave --profile out"
            )
        if facts.python not in PYTHONS:
            raise InputError(f"it has Python {facts.python}. Install a system with {' or '.join(PYTHONS)}")
        if self.root == SYSTEM and not facts.systemd:
            raise InputError(
                "it does not run systemd. Install into a folder with --root, and start it yourself"
            )
        if facts.authority and facts.authority.strip() != authority.strip():
            places = " and ".join(str(self.root / one) for one in (provision.SETTINGS, provision.STATE))
            raise InputError(f"it belongs to another fleet. To take it over, remove {places} there")

    def _command(self, *words: str) -> str:
        command = shlex.join(words)
        if self.root != SYSTEM:
            return command
        return f'if [ "$(id -u)" = 0 ]; then {command}; else sudo -n {command}; fi'


def _entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(f"kit/{name}")
    entry.size, entry.mode = size, 0o600
    return entry
