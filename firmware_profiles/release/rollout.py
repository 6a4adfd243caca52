"""Each change that an operator can make to the index of releases. Nothing here signs or sends."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from firmware_profiles.bundle.manifest import read_manifest
from fleet_core import release as r
from fleet_core.errors import InputError

KEPT_FULL = 2  # of the releases that every device was offered: the newest, and one to go back to


def describe_bundles(bundles: Sequence[Path]) -> r.Release:
    """Offered to nobody yet. Its builds are in the order of `bundles`."""
    builds: dict[str, r.Build] = {}
    version = read_manifest(bundles[0]).version
    for path in bundles:
        manifest = read_manifest(path)
        platform = r.platform_name(manifest.architecture, manifest.python)
        if not re.match(r.VERSION, manifest.version):
            raise InputError(
                f"{path}: version {manifest.version} is not numbers alone. Build one such as 1.4.0"
            )
        if manifest.version != version:
            raise InputError(f"{path}: is {manifest.version}, not {version}. Give bundles of one version")
        if platform in builds:
            raise InputError(f"{path}: a second bundle for {platform}. Give one: it serves all such boards")
        if (size := path.stat().st_size) > r.BUNDLE_BYTES:
            raise InputError(f"{path}: over {r.BUNDLE_BYTES >> 20} MiB. Build a smaller bundle")
        builds[platform] = r.Build(platform, r.digest_of(path), size, manifest.installed_bytes)
    return r.Release(version, tuple(builds.values()))


def add(index: r.Index, release: r.Release) -> r.Index:
    newest = max([*index.withdrawn, *(one.version for one in index.releases)], key=r.order, default=None)
    if newest and r.order(release.version) <= r.order(newest):
        raise InputError(
            f"{release.version} is not newer than {newest}, and devices refuse downgrades. Build it with a "
            "higher version, or go back with `wayside update withdraw`"
        )
    return put(index, release)


def find(index: r.Index, version: str | None) -> r.Release:
    """The newest, if no version is given."""
    for release in reversed(index.releases):
        if version in (None, release.version):
            return release
    if not index.releases:
        raise InputError("no release is on offer. Publish one with `wayside update publish`")
    versions = ", ".join(release.version for release in index.releases)
    raise InputError(f"release {version} is not on offer. Choose from {versions}")


def offer(release: r.Release, percent: float, named: Sequence[str], devices: Collection[str]) -> r.Release:
    """To the `named`, and to that share of `devices`, rounded up so that a small fleet has a canary too."""
    if not 0 <= percent <= 100:
        raise InputError(f"--share {percent:g}: give a percentage from 0 to 100")
    lots = sorted(r.lot(name, release.version) for name in devices)
    count = math.ceil(len(devices) * percent / 100)
    if percent == 100:
        return replace(release, cutoff=1.0, canaries=())
    # Just past the last one chosen, so that boards enrolled later are not all swept in.
    cutoff = math.nextafter(lots[count - 1], 1) if count else 0.0
    canaries = tuple(sorted({*release.canaries, *named}))
    return replace(release, cutoff=max(cutoff, release.cutoff), canaries=canaries)


def retry(release: r.Release) -> r.Release:
    if release.retries >= r.MOST_RETRIES:
        raise InputError(f"{release.version} has been retried {r.MOST_RETRIES} times. Publish a new version")
    return replace(release, retries=release.retries + 1)


def put(index: r.Index, release: r.Release) -> r.Index:
    """In the place of its version, and drops releases that no device can need any more."""
    releases = list({**{one.version: one for one in index.releases}, release.version: release}.values())
    full = [at for at, one in enumerate(releases) if one.cutoff >= 1]
    return replace(index, releases=tuple(releases[full[-KEPT_FULL] if len(full) >= KEPT_FULL else 0 :]))


def withdraw(index: r.Index, release: r.Release) -> r.Index:
    kept = tuple(one for one in index.releases if one != release)
    return r.Index(releases=kept, withdrawn=(*index.withdrawn, release.version))
