"""What the operator, the coordinator and a device must agree on about releases of the agent.

The operator signs an `Index` with The Update Framework (theupdateframework.io). The coordinator passes it on,
inside a `Catalog`, and is believed about nothing.
"""

import datetime as dt
import hashlib
import itertools
import re
import zipfile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fleet_core.identity.enrolment import claim

# The public keys that may sign releases. `wayside update init` leaves this file in the operator's fleet folder.
# It is copied from there to the settings folder of each board, /etc/wayside, where only root may change it.
TRUST_ROOT = "release-root.json"
INDEX = "releases.json"
CATALOG_PATH = "/v1/releases/catalog"
BUNDLES_PATH = "/v1/releases/bundles"
STANDINGS_PATH = "/v1/releases/standings"
PIECE_BYTES = 1 << 20  # of a bundle, in one request
CATALOG_BYTES = 1 << 20
BUNDLE_BYTES = 1 << 30
VERSION = r"\A\d{1,9}(\.\d{1,9}){0,3}\Z"
SHA256 = r"\A[0-9a-f]{64}\Z"
MOST_RETRIES = 10
MOST_DETAIL = 400

Version = Annotated[str, Meta(pattern=VERSION)]
Sha256 = Annotated[str, Meta(pattern=SHA256)]
Size = Annotated[int, Meta(ge=0, le=BUNDLE_BYTES)]
Word = Annotated[str, Meta(max_length=64)]


class Build(msgspec.Struct, frozen=True):
    """One bundle of a release."""

    platform: str  # as `platform_name` writes it
    sha256: Sha256
    size_bytes: Size
    installed_bytes: int


class Release(msgspec.Struct, frozen=True):
    version: Version
    builds: tuple[Build, ...]
    cutoff: float = 0.0  # devices whose `lot` is below it are offered the release; 1 is all, now and later
    canaries: tuple[str, ...] = ()  # and so are these
    retries: int = 0  # more attempts that each device is allowed

    def is_for(self, device: str) -> bool:
        return device in self.canaries or lot(device, self.version) < self.cutoff

    def build_for(self, platform: str) -> Build | None:
        return next((build for build in self.builds if build.platform == platform), None)


class Index(msgspec.Struct, frozen=True):
    format: Literal[1] = 1
    releases: tuple[Release, ...] = ()  # oldest first
    withdrawn: tuple[Version, ...] = ()

    @property
    def digests(self) -> set[str]:
        return {build.sha256 for release in self.releases for build in release.builds}


class Catalog(msgspec.Struct, frozen=True):
    """A whole TUF repository but for the bundles, so that it is replaced at one stroke."""

    revision: Annotated[int, Meta(ge=1, lt=2**53)]
    files: dict[str, str]
    format: Literal[1] = 1

    @property
    def unverified_index(self) -> Index:
        return msgspec.json.decode(self.files.get(INDEX, ""), type=Index)


class Standing(msgspec.Struct, frozen=True):
    """What a device says of itself when it asks for news. The state is any word, since devices may be newer."""

    running: Word
    platform: Word
    state: Word  # current, waiting, downloading, installing, trial, failed or refused
    target: Word | None = None  # the version that the state is about
    detail: Annotated[str, Meta(max_length=MOST_DETAIL)] = ""
    revision: int = 0  # of the catalog that it holds
    format: Literal[1] = 1


class News(msgspec.Struct, frozen=True):
    catalog: Catalog | None = None  # only if it is not the one that the device holds
    today: dt.date | None = None  # so that a board with no clock still sees its data budget renewed


class Segment(msgspec.Struct, frozen=True, array_like=True):
    size_bytes: Size
    sha256: Sha256


def order(version: str) -> tuple[int, ...]:
    """Sorts versions. 1.2 is 1.2.0, and what follows the numbers, as in a flashed 1.2rc1, is ignored."""
    numbers = re.match(r"(\d+(\.\d+)*)?", version)
    parts = [int(part) for part in numbers[0].split(".") if part] if numbers else []
    while parts and not parts[-1]:
        parts.pop()
    return tuple(parts)


def lot(device: str, version: str) -> float:
    """A device's place in the queue for a release, in [0, 1). Each release has other canaries."""
    return int.from_bytes(hashlib.sha256(f"{version} {device}".encode()).digest()[:6]) / 2**48


def platform_name(architecture: str, python: str) -> str:
    return f"{architecture}-py{python}"


def pass_for(device: str) -> bytes:
    """What a device signs to be served releases. No name holds a space, so it can never renew a certificate."""
    return claim(f"releases for {device}")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def outline(bundle: Path) -> list[Segment]:
    """The file, cut before each member. Two bundles that hold the same wheel have that segment in common."""
    try:
        with zipfile.ZipFile(bundle) as archive:
            cuts = {member.header_offset for member in archive.infolist()} | {archive.start_dir}
    except zipfile.BadZipFile:
        cuts = set()
    size, segments = bundle.stat().st_size, []
    with bundle.open("rb") as file:
        for start, end in itertools.pairwise(sorted({0, size} | {cut for cut in cuts if 0 < cut < size})):
            digest = hashlib.sha256()
            for at in range(start, end, PIECE_BYTES):
                digest.update(file.read(min(PIECE_BYTES, end - at)))
            segments.append(Segment(end - start, digest.hexdigest()))
    return segments
