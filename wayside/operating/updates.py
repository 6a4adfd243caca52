"""Rolls releases out: joins the operator's keys to what the coordinator knows of the devices."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from coordinator.api.client import Client
from coordinator.releases.client import fetch_catalog, fetch_standings, send_catalog
from coordinator.releases.depot import refuse_older
from coordinator.service.refusals import nearest
from firmware_profiles.release import rollout
from firmware_profiles.release.keyring import Keyring
from fleet_core import release as r
from fleet_core.errors import InputError
from fleet_core.storage import write_durably
from wayside.operating.status import _table, _time


class DeviceUpdate(msgspec.Struct, frozen=True):
    name: str
    offered: str | None  # the newest version that is for it
    state: str = "silent"  # until its updater has called
    running: str | None = None
    platform: str | None = None
    target: str | None = None
    detail: str = ""
    heard_at: float | None = None


class Progress(msgspec.Struct, frozen=True):
    version: str
    platforms: list[str]
    everyone: bool
    offered: list[str]
    running: list[str]
    failed: list[str]


class Overview(msgspec.Struct, frozen=True):
    releases: list[Progress]
    withdrawn: tuple[str, ...]
    devices: list[DeviceUpdate]
    format: Literal[1] = 1


def overview(client: Client, index: r.Index | None = None) -> Overview:
    """By the index that the coordinator holds, unless one is given."""
    if index is None:
        index = catalog.unverified_index if (catalog := fetch_catalog(client.remote)) else r.Index()
    standings, devices = fetch_standings(client.remote), []
    for device in client.devices():
        if device.state == "revoked" or not device.enrolled_at:
            continue
        offered = next((one.version for one in reversed(index.releases) if one.is_for(device.name)), None)
        row = DeviceUpdate(device.name, offered)
        if (heard := standings.get(device.name)) and heard.at >= device.enrolled_at:
            said = heard.standing
            row = DeviceUpdate(
                device.name,
                offered,
                said.state,
                said.running,
                said.platform,
                said.target,
                said.detail,
                heard.at,
            )
        devices.append(row)
    return Overview([_progress(one, devices) for one in index.releases], index.withdrawn, devices)


def _progress(release: r.Release, devices: Sequence[DeviceUpdate]) -> Progress:
    return Progress(
        release.version,
        [build.platform for build in release.builds],
        release.cutoff >= 1,
        [one.name for one in devices if release.is_for(one.name)],
        [one.name for one in devices if one.running == release.version],
        [one.name for one in devices if one.target == release.version and one.state == "failed"],
    )


def overview_text(view: Overview) -> str:
    lines = [progress_text(one, len(view.devices)) for one in view.releases] or ["No release is on offer."]
    if view.withdrawn:
        lines.append(f"Withdrawn: {', '.join(view.withdrawn)}.")
    rows = [
        (
            one.name,
            one.running,
            one.offered,
            f"{one.state} {one.target or ''}",
            _time(one.heard_at) if one.heard_at else None,
            one.detail,
        )
        for one in view.devices
    ]
    return "\n".join(lines + _table(("DEVICE", "RUNS", "OFFERED", "STATE", "HEARD", "WHY"), rows))


def progress_text(one: Progress, devices: int) -> str:
    reach = "every device" if one.everyone else f"{len(one.offered)} of {devices} devices"
    failed = f", failed on {len(one.failed)}" if one.failed else ""
    return (
        f"{one.version} ({', '.join(one.platforms)}): offered to {reach}, runs on {len(one.running)}{failed}."
    )


def found_keys(fleet: Path, keys: Path) -> None:
    client = Client(fleet)
    if keys.resolve().is_relative_to(client.home.path):
        raise InputError(f"{keys}: inside the coordinator's folder. Give a place outside it with --keys")
    if (client.home / r.TRUST_ROOT).exists():
        raise InputError(
            f"{client.home / r.TRUST_ROOT}: this fleet has release keys. Replace one with `wayside update rotate`"
        )
    with _on_disk():
        write_durably(client.home / r.TRUST_ROOT, Keyring.found(keys).trust_root, 0o644)


class Change:
    """One change of the releases. It is stored beside the keys first, and then sent."""

    def __init__(self, client: Client, keyring: Keyring) -> None:
        self.client, self.keyring = client, keyring

    @classmethod
    @contextlib.contextmanager
    def open(cls, fleet: Path, keys: Path) -> Iterator["Change"]:
        client = Client(fleet)
        with _on_disk(), Keyring.changing(keys) as keyring:
            root = client.home / r.TRUST_ROOT
            if root.exists() and root.read_bytes() != keyring.trust_root:
                raise InputError(f"{keys}: not the keys that {root} names. Give this fleet's with --keys")
            refuse_older(keyring.catalog, fetch_catalog(client.remote))
            revision = keyring.catalog.revision
            yield cls(client, keyring)
            try:
                send_catalog(client.remote, keyring.catalog, keyring.bundle)
            except InputError as error:
                if keyring.catalog.revision == revision:
                    raise
                raise InputError(
                    f"{error}. The change is signed: send it with `wayside update sync`"
                ) from None
            if not root.exists():
                write_durably(root, keyring.trust_root, 0o644)

    def publish(self, bundles: Sequence[Path], percent: float, named: Sequence[str]) -> str:
        release = rollout.describe_bundles(bundles)
        index = rollout.add(self.keyring.index, release)
        devices = overview(self.client, index).devices
        platforms = Counter(one.platform for one in devices if one.platform)
        lacking = [f"{name} ({count})" for name, count in platforms.items() if not release.build_for(name)]
        if lacking and len(lacking) == len(platforms) and all(one.platform for one in devices):
            raise InputError(
                f"{bundles[0]}: built for {release.builds[0].platform}, but the devices are "
                f"{', '.join(lacking)}. Build it with their profile and Python"
            )
        release = _offer(release, percent, named, devices)
        for path, build in zip(bundles, release.builds, strict=True):
            self.keyring.keep(path, build.sha256)
        note = f"\nThese devices have no bundle in it: {', '.join(lacking)}." if lacking else ""
        return self._sign(release, devices) + note

    def widen(self, version: str | None, percent: float, named: Sequence[str], force: bool) -> str:
        release = rollout.find(self.keyring.index, version)
        devices = overview(self.client, self.keyring.index).devices
        wider, so_far = _offer(release, percent, named, devices), _progress(release, devices)
        if wider == release:
            raise InputError(
                f"{progress_text(so_far, len(devices))} Give a larger --share, or run `wayside update withdraw`"
            )
        if not force and so_far.failed:
            raise InputError(
                f"{release.version} failed on {_some(so_far.failed)}. See why with `wayside update status`, "
                "then withdraw it or add --force"
            )
        if not force and so_far.offered and not so_far.running:
            raise InputError(f"{release.version} has passed on no device yet. Wait for one, or add --force")
        return self._sign(wider, devices)

    def _sign(self, release: r.Release, devices: Sequence[DeviceUpdate]) -> str:
        self.keyring.sign(rollout.put(self.keyring.index, release))
        progress = _progress(release, devices)
        names = (
            "" if progress.everyone or not progress.offered else f"\nOffered to {_some(progress.offered)}."
        )
        return progress_text(progress, len(devices)) + names


def _offer(
    release: r.Release, percent: float, named: Sequence[str], devices: Sequence[DeviceUpdate]
) -> r.Release:
    """The share is of the devices known to be able to take it, or a canary might never try it."""
    names = [one.name for one in devices]
    for name in named:
        if name not in names:
            advice = nearest(name, names, "`wayside update status` lists them")
            raise InputError(f"--device {name}: no such device is enrolled. {advice}")
    able = [one.name for one in devices if one.platform and release.build_for(one.platform)]
    return rollout.offer(release, percent, named, able or names)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Mend that, or give another folder") from None
