"""The kit: the files that travel to a board beside its bundle, on a card or over SSH. `provision` installs it."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import tomli_w

from firmware_profiles.bundle import provision
from firmware_profiles.bundle.build import build_bundle, sha256_of
from firmware_profiles.bundle.manifest import read_manifest
from fleet_core.cache import cache_folder
from fleet_core.errors import InputError
from fleet_core.profile import Profile
from fleet_core.release import TRUST_ROOT

SYSTEM = PurePosixPath("/")
UNITS = Path(__file__).with_name("units")
UPDATER_MIB = 320  # a new release compiles its kernels beside the running agent, in the same service
SYSTEM_SHARE = 0.1  # of the board's memory, which the service never gets


@dataclass(frozen=True)
class Site:
    """What the operator gives every board."""

    authority: str  # PEM: the fleet's trust anchor
    release_root: bytes | None = None  # without it the board installs no update
    settings: str | None = None  # agent.toml, less its profile and policy
    policy: str | None = None


@dataclass(frozen=True)
class Kit:
    bundle: Path
    profile: Profile
    site: Site
    root: PurePosixPath = SYSTEM  # on the board

    def files(self, name: str, token: str | None) -> dict[str, bytes]:
        """All but the bundle, in the order in which to write them. With no token the board keeps its identity."""
        settings = self._settings()
        files = settings | {unit.name: unit.read_bytes() for unit in sorted(UNITS.glob("*.service"))}
        files[provision.LIMITS] = service_limits(self.profile).encode()
        files[provision.SCRIPT] = Path(provision.__file__).read_bytes()
        digests = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
        given = {"agent.toml": self.site.settings, "policy.toml": self.site.policy}
        index = {
            "format": provision.FORMAT,
            "name": name,
            "files": digests | {provision.BUNDLE: self._bundle_sha256},
            "settings": list(settings),
            "defaults": [file for file, text in given.items() if text is None],  # these replace nothing
        }
        if token:
            files[provision.TOKEN] = f"{token}\n".encode()
        return files | {provision.INDEX: json.dumps(index, indent=1).encode()}

    @functools.cached_property
    def _bundle_sha256(self) -> str:
        return sha256_of(self.bundle)

    def _settings(self) -> dict[str, bytes]:
        places = {key: str(self.root / provision.SETTINGS / f"{key}.toml") for key in ("profile", "policy")}
        texts = {
            "agent.toml": tomli_w.dumps(places) + (self.site.settings or ""),
            "policy.toml": self.site.policy or "# The owner's policy, which no job can loosen.\n",
            "profile.toml": tomli_w.dumps(_without_none(msgspec.to_builtins(self.profile))),
            provision.AUTHORITY: self.site.authority,
        }
        keys = {TRUST_ROOT: self.site.release_root} if self.site.release_root else {}
        return {name: text.encode() for name, text in texts.items()} | keys


def choose_bundle(profile: Profile, python: str, given: Path | None = None) -> Path:
    """The user's bundle, if it suits the board, or else one built in the cache."""
    if given is None:
        return build_bundle(profile, python, cache_folder("bundles"))
    held = read_manifest(given)
    if (held.architecture, held.python) != (profile.architecture, python):
        raise InputError(
            f"{given}: for {held.architecture} and Python {held.python}, but the board has {profile.architecture} "
            f"and Python {python}. Run `wayside bundle {profile.name} --python {python}`"
        )
    return given


def service_limits(profile: Profile) -> str:
    """A systemd drop-in. The agent keeps within its profile by itself; this is what stops it if it does not."""
    memory = profile.memory
    most_mib = min(memory.limit_mib + UPDATER_MIB, int(memory.total_mib * (1 - SYSTEM_SHARE)))
    cores = min(profile.cpu.threads + 1, profile.cpu.cores)  # one beside training, for forecasts
    return (
        f"# From the {profile.name} profile.\n[Service]\n"
        f"MemoryMax={max(most_mib, memory.limit_mib)}M\nCPUQuota={100 * cores}%\n"
        "CPUWeight=50\nIOWeight=50\nTasksMax=256\n"
    )


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, and each setting that may be None is so by default."""
    given = {key: value for key, value in table.items() if value is not None}
    return {key: _without_none(value) if isinstance(value, dict) else value for key, value in given.items()}
