"""Gathers a board's wheels: the agent's dependencies at the versions installed here, and Wayside's own."""

import base64
import hashlib
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from fleet_core.cache import cache_folder
from fleet_core.errors import InputError

SOURCE = Path(__file__).parents[2]
PACKAGES = ("wayside", "edge_agent", "firmware_profiles", "fleet_core")
NEWEST_GLIBC_MINOR = 36  # Debian 12's
# Only onnxruntime's model-conversion tools import the first two, and only Typer's coloured help the third.
UNUSED = frozenset({"protobuf", "flatbuffers", "rich"})


def pinned_versions(architecture: str, python: str, more: Sequence[str] = ()) -> dict[str, str]:
    """All that the `agent` extra and `more` requirements need on the board, as the operator has tried them."""
    board = {"platform_machine": architecture, "platform_system": "Linux", "sys_platform": "linux"}
    board |= {"os_name": "posix", "python_version": python, "python_full_version": f"{python}.0"}
    pins: dict[str, str] = {}

    def needed_by(lines: Iterable[str], extra: str) -> list[tuple[str, str]]:
        return [
            (canonicalize_name(needed.name), one)
            for needed in map(Requirement, lines)
            if needed.marker is None or needed.marker.evaluate(board | {"extra": extra})
            for one in ("", *needed.extras)
        ]

    wanted, seen = needed_by(["wayside[agent]", *more], ""), set()
    while wanted:
        name, extra = step = wanted.pop()
        if step in seen or name in UNUSED:
            continue
        if name == "torch":
            raise InputError("a plug-in or extra needs torch, which no device runs. Make it optional there")
        seen.add(step)
        try:
            lines = _own_requirements() if name == "wayside" else metadata.requires(name) or []
            pins[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            raise InputError(
                f"{name} is not installed, and a bundle takes the versions installed here. "
                "Install it, or the flash extra: pip install '.[flash]'"
            ) from None
        wanted += needed_by(lines, extra)
    del pins["wayside"]
    return dict(sorted(pins.items()))


def requirements_of(addition: str, architecture: str) -> list[str]:
    """Of a plug-in's wheel file, or of one of Wayside's extras."""
    if not addition.endswith(".whl"):
        if not any(f"extra == '{addition}'" in line.replace('"', "'") for line in _own_requirements()):
            raise InputError(f"--with {addition}: neither a .whl file nor one of Wayside's extras")
        return [f"wayside[{addition}]"]
    try:
        platforms = {tag.platform for tag in parse_wheel_filename(Path(addition).name)[3]}
        with zipfile.ZipFile(addition) as wheel:
            (info,) = (one for one in zipfile.Path(wheel).iterdir() if one.name.endswith(".dist-info"))
            lines = metadata.PathDistribution(info).requires or []
    except (OSError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{addition}: not a wheel. Make one with `pip wheel --no-deps FOLDER`") from None
    if not any(one == "any" or one.endswith(architecture) for one in platforms):
        raise InputError(f"{addition}: it was not built for {architecture}. Build it for the board")
    return lines


def fetch_wheels(pins: dict[str, str], architecture: str, python: str) -> list[Path]:
    """From the cache, or else from the index that pip is configured to use."""
    folder = cache_folder("bundles") / f"wheels-{architecture}-{python}"
    folder.mkdir(parents=True, exist_ok=True)
    held = _by_release(folder)
    if missing := [f"{name}=={version}" for name, version in pins.items() if (name, version) not in held]:
        _download(missing, architecture, python, folder)
        held = _by_release(folder)
    return [held[release] for release in pins.items()]


def own_wheel(folder: Path, version: str) -> Path:
    """Packs the device's share of the code that is running now, whether from a checkout or an install."""
    files = {
        path.relative_to(SOURCE).as_posix(): path.read_bytes()
        for package in PACKAGES
        for path in sorted((SOURCE / package).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
        if not path.is_relative_to(SOURCE / "edge_agent/phone")
    }
    info = f"wayside-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: wayside\nVersion: {version}\n".encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    path = folder / f"wayside-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _own_requirements() -> list[str]:
    """A checkout's pyproject.toml may be newer than the metadata of its editable install."""
    path = SOURCE / "pyproject.toml"
    project = tomllib.loads(path.read_text()).get("project", {}) if path.exists() else {}
    if project.get("name") != "wayside":
        return metadata.requires("wayside") or []
    extras = project["optional-dependencies"].items()
    optional = [f"{line}; extra == '{name}'" for name, lines in extras for line in lines]
    return [*project["dependencies"], *optional]


def _by_release(folder: Path) -> dict[tuple[str, str], Path]:
    named = ((parse_wheel_filename(path.name), path) for path in sorted(folder.glob("*.whl")))
    return {(name, str(version)): path for (name, version, *_), path in named}


def _download(releases: list[str], architecture: str, python: str, folder: Path) -> None:
    tags = [f"manylinux_2_{minor}" for minor in range(NEWEST_GLIBC_MINOR, 16, -1)] + ["manylinux2014"]
    with tempfile.TemporaryDirectory(dir=folder) as draft:  # so that the cache never holds half a wheel
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        command += [f"--python-version={python}", "--implementation=cp", f"--dest={draft}"]
        command += [f"--platform={tag}_{architecture}" for tag in tags]
        done = subprocess.run([*command, *releases], capture_output=True, text=True, check=False)
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["no reason given"])[-1]
            raise InputError(
                f"pip could not fetch the wheels for {architecture} and Python {python} ({reason}). "
                "Check that pip reaches its index, or give a bundle made elsewhere with --bundle"
            )
        for path in Path(draft).iterdir():
            path.replace(folder / path.name)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
