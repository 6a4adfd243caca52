"""Keeps finished exports on disk. A cache that is damaged or cannot be written only costs time."""

import contextlib
import hashlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

import fleet_core
from fleet_core.artifact.folder import Artifact, load_artifact, save_artifact
from fleet_core.cache import cache_folder
from fleet_core.errors import InputError


def cached(request: str, build: Callable[[], Artifact]) -> Artifact:
    """The artifact stored for this request by this very code, or else a new one.

    Processes that race write the same bytes, each file by an atomic rename, and a reader checks every hash.
    """
    folder = cache_folder("exports") / hashlib.sha256(_code_digest() + request.encode()).hexdigest()[:32]
    with contextlib.suppress(InputError):
        return load_artifact(folder)
    artifact = build()
    with contextlib.suppress(InputError):
        save_artifact(artifact, folder)
    return artifact


def _code_digest() -> bytes:
    """Covers all that a built-in model or the exporter may import, without importing it."""
    packages = (Path(__file__).parent, Path(fleet_core.__file__).parent)
    files = [file for package in packages for file in sorted(package.rglob("*.py"))]
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        files.append(Path(torch.origin).with_name("version.py"))
    digest = hashlib.sha256()
    for file in files:
        digest.update(hashlib.sha256(file.name.encode() + file.read_bytes()).digest())
    return digest.digest()
