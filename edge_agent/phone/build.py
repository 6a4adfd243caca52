"""Builds the app with Node. Its libraries come from npm, by the lock file, into the user's cache."""

import contextlib
import fcntl
import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

from fleet_core.errors import InputError

SOURCES = Path(__file__).parent
PACKAGE_FILES = ("package.json", "package-lock.json")
MARK = "offline.js"  # every build has one, and few other folders do
TITLE, MOST_LETTERS = "Wayside", 40


def build_app(out: Path, title: str = TITLE) -> str:
    """Replaces an earlier build at `out` once the new one is whole. Returns the SHA-256 of its files."""
    if not (title.strip() and len(title) <= MOST_LETTERS and title.isprintable()):
        raise InputError(f"--title {title[:80]!r}: give 1 to {MOST_LETTERS} printable characters")
    out = out.resolve()
    try:
        if out.exists() and any(out.iterdir()) and not _is_a_build(out):
            raise InputError(f"{out}: it holds something other than the phone app. Choose an empty folder")
        out.parent.mkdir(parents=True, exist_ok=True)
        with workspace() as work, tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as beside:
            draft = Path(beside) / "new"
            run(["node", "bundle.mjs", draft, title.strip()], work)
            if out.exists():
                out.rename(Path(beside) / "old")
            draft.rename(out)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}. Choose another folder") from None
    return _digest(sorted(file for file in out.iterdir() if file.suffix != ".gz"))


def check_sources() -> None:
    with workspace() as work:
        run(["node", "node_modules/typescript/bin/tsc"], work)
        run(["node", "node_modules/prettier/bin/prettier.cjs", "--check", "src", "bundle.mjs"], work)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A copy of the sources beside their libraries, as an installed package's folder may be read-only."""
    libraries = install_libraries()
    with tempfile.TemporaryDirectory(prefix="wayside-phone-") as folder:
        work = Path(shutil.copytree(SOURCES, folder, dirs_exist_ok=True, ignore=lambda *_: ["node_modules"]))
        (work / "node_modules").symlink_to(libraries)
        yield work


def install_libraries() -> Path:
    """The `node_modules` of this lock file. No package's install script is run."""
    files = [SOURCES / name for name in PACKAGE_FILES]
    folder = platformdirs.user_cache_path("wayside") / "phone" / _digest(files)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for file in files:
                shutil.copyfile(file, folder / file.name)
            run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"], folder)
            (folder / "installed").touch()
    return folder / "node_modules"


def run(command: Sequence[str | Path], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not installed. Install Node.js 20 or later, with npm") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-3000:]
        raise InputError(f"{command[0]} {command[1]} failed. It needs Node.js 20 or later, and said:\n{said}")


def _is_a_build(folder: Path) -> bool:
    return (folder / MARK).is_file() and any(folder.glob("onnxruntime-*.wasm"))


def _digest(files: Sequence[Path]) -> str:
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
