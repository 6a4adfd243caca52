"""Debian's arm64 Python under qemu-user. It needs no root, no binfmt handler and no second dpkg architecture."""

import fcntl
import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from fleet_core.errors import InputError

QEMU = "qemu-aarch64-static"
PACKAGES = ("python3", "libstdc++6", "tzdata")  # what Raspberry Pi OS Lite has and the wheels rely on
CORE_PARTS = {"cortex-a53": 0xD03, "cortex-a72": 0xD08}  # as the kernel prints them
CORES = 4

# apt keeps this machine's sources and keys, and none of its state or hooks.
_APT = """
APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures {{ "arm64"; }};
Dir::State "{folder}";
Dir::State::status "{folder}/status";
Dir::Cache "{folder}";
Dir::Cache::archives "archives";
Debug::NoLocking "true";
Acquire::Retries "5";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
_CPUINFO = """processor\t: {number}
BogoMIPS\t: 38.40
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: {part:#x}
CPU revision\t: 3

"""
# Python takes the wrapper for its own executable, so the processes that it starts are emulated too.
_WRAPPER = """#!/bin/sh
exec {qemu} -cpu {core} -L {view} -0 "$0" {python} "$@"
"""


def emulated_python(core: str, cache: Path) -> Path:
    """A command that behaves as python3 does on that core. The first call downloads about 25 MB."""
    qemu = shutil.which(QEMU)
    if not qemu or not shutil.which("apt-get"):
        raise InputError(
            f"emulated targets need Debian's apt and {QEMU}. Run `apt-get install qemu-user-static`"
        )
    cache.mkdir(parents=True, exist_ok=True)
    root = cache.resolve() / f"arm64-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:8]}"
    with (cache / "arm64.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            _unpack_debian(root)
        wrapper = root / "usr/bin" / f"python3-{core}"
        paths = {"qemu": qemu, "view": _view(root, core), "python": (root / "usr/bin/python3").resolve()}
        text = _WRAPPER.format(core=core, **{key: shlex.quote(str(path)) for key, path in paths.items()})
        if not wrapper.exists() or wrapper.read_text() != text:
            wrapper.write_text(text)
            wrapper.chmod(0o755)
    return wrapper


def _unpack_debian(root: Path) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        folder = Path(name)
        for part in ("lists/partial", "archives/partial"):
            (folder / part).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "apt.conf").write_text(_APT.format(folder=folder))
        apt = ["apt-get", "-c", str(folder / "apt.conf"), "-qq", "-y"]
        # Another source than Debian's may fail, or have no arm64. If Debian's does, the download says so.
        update = subprocess.run([*apt, "update"], capture_output=True, text=True)
        fetch = [*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES]
        if (done := subprocess.run(fetch, capture_output=True, text=True)).returncode:
            raise InputError(
                f"cannot download arm64 packages. Check that apt's sources offer them:\n{update.stderr}{done.stderr}"
            )
        for package in sorted((folder / "archives").glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
        if not (folder / "root/lib").exists():  # from Trixie on, packages leave this link to the system
            (folder / "root/lib").symlink_to("usr/lib")
        _compile_standard_library(folder / "root")
        (folder / "root").rename(root)


def _compile_standard_library(root: Path) -> None:
    """As the package's own script would. Bytecode is portable, so a native Python of that version may do it."""
    version = (root / "usr/bin/python3").resolve().name
    if native := shutil.which(version):
        subprocess.run([native, "-m", "compileall", "-q", root / "usr/lib" / version], capture_output=True)


def _view(root: Path, core: str) -> Path:
    """The folder in which qemu looks first for any absolute path. onnxruntime and LLVM read the core there."""
    view = root / "cores" / core
    (view / "proc").mkdir(parents=True, exist_ok=True)
    for name in ("lib", "usr"):
        if not (view / name).is_symlink():
            (view / name).symlink_to(f"../../{name}")
    cpuinfo = view / "proc/cpuinfo"
    if not cpuinfo.exists():
        cpuinfo.write_text("".join(_CPUINFO.format(number=n, part=CORE_PARTS[core]) for n in range(CORES)))
    return view
