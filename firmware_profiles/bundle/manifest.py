"""What a bundle says about itself, in its `bundle.json`. An installed slot holds a copy."""

import zipfile
from pathlib import Path
from typing import Literal

import msgspec

from firmware_profiles.bundle.installer import MANIFEST
from fleet_core.errors import InputError


class Wheel(msgspec.Struct, frozen=True):
    file: str
    sha256: str


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    version: str  # Wayside's
    profile: str
    architecture: str
    python: str
    glibc: tuple[int, int]  # the oldest that every wheel runs on
    installed_bytes: int
    wheels: tuple[Wheel, ...]
    omit: tuple[str, ...]  # patterns of the files in the wheels that are not installed


def read_manifest(bundle: Path) -> Manifest:
    try:
        with zipfile.ZipFile(bundle) as archive:
            return msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
    except OSError as error:
        raise InputError(f"{bundle}: {error.strerror}. Give a file made by `wayside bundle`") from None
    except (zipfile.BadZipFile, KeyError, msgspec.MsgspecError):
        raise InputError(
            f"{bundle}: not a bundle that this Wayside can read. Make one with `wayside bundle`"
        ) from None
