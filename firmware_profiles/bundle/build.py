"""Builds a bundle: a zip file of wheels, a manifest and an installer, which Python runs as it is."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from firmware_profiles.bundle import installer
from firmware_profiles.bundle.manifest import Manifest, Wheel
from firmware_profiles.bundle.wheels import fetch_wheels, own_wheel, pinned_versions, requirements_of
from fleet_core.errors import InputError
from fleet_core.profile import Profile

PYTHONS = ("3.11", "3.13")  # of Debian 12 (Bookworm) and Debian 13 (Trixie)
OMIT = (
    *("*/tests/*", "numpy/_core/_*_tests.*", "numpy/_core/_simd.*"),
    *("*.dist-info/RECORD", "numba/cuda/*"),
    *("*.pyi", "*.pxd", "*.pyx", "*.pxi", "*.h", "*.c", "*.cpp", "*.a"),  # for compilers and type checkers
    *("numpy/f2py/*", "numpy/distutils/*", "numpy/random/_examples/*"),
    *(f"onnxruntime/{tool}/*" for tool in ("backend", "datasets", "quantization", "tools", "transformers")),
    "onnxruntime/capi/libonnxruntime.so*",  # for C programs; the Python module holds its own copy
)


def build_bundle(
    profile: Profile,
    python: str = "3.11",
    out: Path = Path(),
    version: str | None = None,
    additions: Sequence[str] = (),
) -> Path:
    """Writes `wayside-VERSION-PROFILE-pyPYTHON.pyz` into the folder `out`, and returns its path.

    `python3 BUNDLE.pyz SLOT` installs it: see `installer`. Downloads are cached, and the same inputs give the same
    bytes. `version` names the release, and is by default that of this Wayside. `additions` are plug-ins' wheel
    files and Wayside's extras.
    """
    if python not in PYTHONS:
        raise InputError(f"no bundle for Python {python}. Choose {' or '.join(PYTHONS)}")
    try:
        version = str(Version(version or metadata.version("wayside")))
    except InvalidVersion:
        raise InputError(f"{version!r} is not a version. Write one such as 1.4.0") from None
    path = out / f"wayside-{version}-{profile.name}-py{python}.pyz"
    try:
        out.mkdir(parents=True, exist_ok=True)
        more = [line for one in additions for line in requirements_of(one, profile.architecture)]
        pins = pinned_versions(profile.architecture, python, more)
        plug_ins = [Path(one) for one in additions if one.endswith(".whl")]
        wheels = fetch_wheels(pins, profile.architecture, python) + plug_ins
        with tempfile.TemporaryDirectory() as scratch:
            pack([*wheels, own_wheel(Path(scratch), version)], profile, python, version, path)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}. Give another folder") from None
    return path


def pack(wheels: Sequence[Path], profile: Profile, python: str, version: str, path: Path) -> None:
    """Makes a bundle of exactly these wheels. `path` appears whole or not at all."""
    manifest = Manifest(
        version=version,
        profile=profile.name,
        architecture=profile.architecture,
        python=python,
        glibc=max(map(_glibc, wheels)),
        installed_bytes=sum(map(_installed_bytes, wheels)),
        wheels=tuple(Wheel(wheel.name, sha256_of(wheel)) for wheel in wheels),
        omit=OMIT,
    )
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch) / path.name
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(zipfile.ZipInfo("__main__.py"), Path(installer.__file__).read_bytes())
            archive.writestr(zipfile.ZipInfo(installer.MANIFEST), msgspec.json.encode(manifest))
            for wheel in wheels:
                with wheel.open("rb") as source, archive.open(f"wheels/{wheel.name}", "w") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
        draft.replace(path)


def _glibc(wheel: Path) -> tuple[int, int]:
    return 2, min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name)), default=17)


def _installed_bytes(wheel: Path) -> int:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return sum(member.file_size for member in installer.kept_members(archive, list(OMIT)))
    except zipfile.BadZipFile:
        raise InputError(f"{wheel}: damaged. Remove it, and it will be fetched again") from None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
