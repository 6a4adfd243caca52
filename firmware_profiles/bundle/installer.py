"""Unpacks a bundle into a slot. This file is the bundle's `__main__.py`, and uses the standard library only.

    python3 BUNDLE.pyz SLOT [--python PROGRAM] [--no-compile]

It leaves SLOT/bin/wayside, SLOT/bin/python (which sees the slot's packages) and SLOT/lib. SLOT/bundle.json is
written last, once all else is on the disk: a slot without it is unfinished, and installing again mends it.
A slot may be renamed. The exit status is 2 if the bundle is damaged or does not suit this machine.
"""

import argparse
import fnmatch
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

FORMAT = 1
MANIFEST = "bundle.json"
UNFINISHED = ".unfinished"
SPARE_BYTES = 48 << 20  # for bytecode and compiled kernels

_PYTHON = """#!/bin/sh
slot=$(dirname "$(dirname "$(readlink -f "$0")")")
export PYTHONPATH="$slot/lib" PYTHONNOUSERSITE=1
exec {python} -P -S "$@"
"""
_WAYSIDE = """#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python" -c \\
  'import sys; from wayside.cli.main import main; sys.argv[0] = "wayside"; main()' "$@"
"""


class Refusal(Exception):
    """The message says what is wrong, and the fix."""


def install(bundle: Path, slot: Path, python: str = sys.executable, compile_now: bool = True) -> None:
    """Replaces what `slot` holds. `python` is the one program that the slot's commands start."""
    try:
        with zipfile.ZipFile(bundle) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            _check_machine(manifest)
            _check_wheels(archive, manifest)
            _clear(slot)
            if (free := shutil.disk_usage(slot).free) < (needed := manifest["installed_bytes"] + SPARE_BYTES):
                raise Refusal(f"{slot}: {needed >> 20} MiB are needed and {free >> 20} are free. Make room")
            for wheel in manifest["wheels"]:
                with archive.open(f"wheels/{wheel['file']}") as packed:
                    _unpack(packed, slot / "lib", manifest["omit"])
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise Refusal(f"{bundle}: damaged ({error}). Copy it again") from None
    (slot / "bin").mkdir()
    for name, text in (("python", _PYTHON.format(python=shlex.quote(python))), ("wayside", _WAYSIDE)):
        (slot / "bin" / name).write_text(text)
        (slot / "bin" / name).chmod(0o755)
    if compile_now:
        _compile(slot)
    (slot / UNFINISHED).write_text(json.dumps(manifest, indent=1))
    os.sync()
    (slot / UNFINISHED).rename(slot / MANIFEST)
    os.sync()


def kept_members(wheel: zipfile.ZipFile, omit: list[str]) -> list[zipfile.ZipInfo]:
    """The files of a wheel that a device needs."""
    omitted = re.compile("|".join(map(fnmatch.translate, omit)) or "(?!)")
    return [one for one in wheel.infolist() if not one.is_dir() and not omitted.match(one.filename)]


def _check_machine(manifest: dict[str, Any]) -> None:
    if manifest["format"] != FORMAT:
        raise Refusal("this bundle has another format than this installer. Run the bundle itself")
    machine = platform.machine() if sys.maxsize > 1 << 32 else "32-bit"
    if machine != manifest["architecture"]:
        raise Refusal(
            f"this bundle is for {manifest['architecture']}, but this system is {machine}. "
            "Build one with this board's profile, for a 64-bit system"
        )
    python = "{}.{}".format(*sys.version_info)
    if python != manifest["python"]:
        raise Refusal(
            f"this bundle is for Python {manifest['python']}, but this is {python}. Build one with --python {python}"
        )
    name, version = platform.libc_ver()
    if name != "glibc" or [int(part) for part in version.split(".")[:2]] < manifest["glibc"]:
        least = ".".join(map(str, manifest["glibc"]))
        raise Refusal(f"this bundle needs glibc {least} or newer. Install Debian 12 or a later system")


def _check_wheels(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> None:
    for wheel in manifest["wheels"]:
        with archive.open(f"wheels/{wheel['file']}") as packed:
            if hashlib.file_digest(packed, "sha256").hexdigest() != wheel["sha256"]:  # type: ignore[call-overload]
                raise ValueError(f"{wheel['file']} does not match its digest")


def _clear(slot: Path) -> None:
    slot.mkdir(parents=True, exist_ok=True)
    held = {path.name for path in slot.iterdir()}
    if held and not held & {MANIFEST, UNFINISHED}:
        raise Refusal(f"{slot}: holds files that no bundle put there. Give an empty folder")
    (slot / UNFINISHED).touch()
    (slot / MANIFEST).unlink(missing_ok=True)
    for name in held & {"bin", "lib"}:
        shutil.rmtree(slot / name)


def _unpack(packed: Any, library: Path, omit: list[str]) -> None:
    # Through a file, because seeking inside an archive's member reads it again from the start.
    copy = library.with_name(".wheel")
    with copy.open("wb") as file:
        shutil.copyfileobj(packed, file, 1 << 20)
    with zipfile.ZipFile(copy) as wheel:
        for member in kept_members(wheel, omit):
            parts = PurePosixPath(member.filename).parts
            if parts[0] == "/" or ".." in parts:
                raise ValueError(f"{member.filename} lies outside its wheel")
            if parts[0].endswith(".data"):
                if parts[1] not in ("purelib", "platlib"):
                    continue
                parts = parts[2:]
            path = library.joinpath(*parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with wheel.open(member) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
            if ".so" in path.suffixes:
                _drop_symbols(path)
    copy.unlink()


def _drop_symbols(path: Path) -> None:
    """Cuts a library off after the last byte that the loader maps. What follows serves only debuggers."""
    with path.open("r+b") as file:
        header = file.read(64)
        if not header.startswith(b"\x7fELF\x02\x01"):  # 64-bit, little-endian
            return
        table_at, entry_bytes, count = struct.unpack("<32xQ14xHH6x", header)
        file.seek(table_at)
        segments = [struct.unpack_from("<8xQ16xQ", file.read(entry_bytes)) for _ in range(count)]
        file.truncate(max(file.tell(), *(start + size for start, size in segments)))
        file.seek(0)
        file.write(header[:40] + bytes(8) + header[48:60] + bytes(4))  # it now has no table of sections


def _compile(slot: Path) -> None:
    """Runs what the agent will run, which stores its kernels and its bytecode and shows that it loads."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_CACHE")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    modules = "wayside.cli.main, edge_agent.daemon.start, edge_agent.daemon.agent, edge_agent.readings.tail"
    code = f"import {modules}; from edge_agent.daemon.footprint import load_kernels; load_kernels()"
    done = subprocess.run(
        [slot / "bin/python", "-c", code], env=environment, capture_output=True, check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise Refusal(f"{slot}: the agent does not load here ({said}). Check the board's memory and system")


def main() -> None:
    parser = argparse.ArgumentParser(description="Install Wayside's agent into a folder.")
    parser.add_argument("slot", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the program that the slot's commands start")
    parser.add_argument("--no-compile", action="store_true", help="leave the kernels to the first start")
    arguments = parser.parse_args()
    os.umask(0o022)
    try:
        install(Path(sys.argv[0]), arguments.slot.absolute(), arguments.python, not arguments.no_compile)
    except (Refusal, OSError) as error:
        print(f"wayside: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
