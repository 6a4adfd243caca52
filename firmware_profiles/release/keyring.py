"""The operator's folder of release keys, with all that has been signed. The coordinator holds only a copy.

The release key signs each change. The root key only says which release key counts, so it can be kept offline.
Nothing expires: a board may have no clock, and a fleet may be left alone for years.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from fleet_core import release as r
from fleet_core.errors import InputError
from fleet_core.storage import write_durably

ROOT_KEY = "root.key"
CATALOG = "catalog.json"
NEVER = datetime(9999, 1, 1, tzinfo=UTC)
RELEASE_ROLES = ("targets", "snapshot", "timestamp")


class Keyring:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.catalog = msgspec.json.decode((path / CATALOG).read_bytes(), type=r.Catalog)
            self.index = self.catalog.unverified_index
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{path}: no release keys here. Run `wayside update init`, or give their folder with --keys"
            ) from None
        except (OSError, msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise InputError(f"{path / CATALOG}: cannot be read ({error}). Restore your copy of it") from None

    @classmethod
    def found(cls, path: Path) -> Self:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path}: is not an empty folder. Give a new one with --keys")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        root, root_key = Root(expires=NEVER, consistent_snapshot=False), CryptoSigner.generate_ed25519()
        write_durably(path / ROOT_KEY, root_key.private_bytes)
        root.add_key(root_key.public_key, "root")
        release_key = _appoint_release_key(root, path)
        _store(path, 1, {"1.root.json": _signed(root, root_key)}, r.Index(), release_key)
        return cls(path)

    @classmethod
    @contextlib.contextmanager
    def changing(cls, path: Path) -> Iterator[Self]:
        """Two commands at once would sign two catalogs under one number."""
        cls(path)
        lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield cls(path)
        finally:
            os.close(lock)

    @property
    def trust_root(self) -> bytes:
        """The first root, from which a board follows every later one."""
        return self.catalog.files["1.root.json"].encode()

    def keep(self, bundle: Path, digest: str) -> None:
        """So that the coordinator can be supplied again."""
        (self.path / "bundles").mkdir(exist_ok=True)
        shutil.copyfile(bundle, self.path / "bundles" / digest)

    def bundle(self, digest: str) -> Path:
        path = self.path / "bundles" / digest
        if not path.exists() or r.digest_of(path) != digest:
            raise InputError(f"{path}: missing or damaged. Restore your copy of it, or withdraw its release")
        return path

    def sign(self, index: r.Index) -> None:
        root = self._newest_root()
        path = _release_key_file(self.path, root)
        advice = "Restore your copy of it, or make another with `wayside update rotate`"
        self._advance(self._roots(), index, _load_key(path, root, "targets", advice))
        for kept in self.path.glob("bundles/*"):
            if kept.name not in index.digests:
                kept.unlink()

    def rotate(self, root_key_file: Path) -> None:
        """A device that has heard of this refuses whatever the old release key signs."""
        root = self._newest_root()
        root_key = _load_key(root_key_file, root, "root", "Give the folder's root key with --root-key")
        old = _release_key_file(self.path, root)
        release_key = _appoint_release_key(root, self.path)
        root.version += 1
        roots = self._roots() | {f"{root.version}.root.json": _signed(root, root_key)}
        self._advance(roots, self.index, release_key)
        old.unlink(missing_ok=True)

    def _advance(self, roots: dict[str, str], index: r.Index, key: CryptoSigner) -> None:
        self.catalog, self.index = _store(self.path, self.catalog.revision + 1, roots, index, key), index

    def _roots(self) -> dict[str, str]:
        return {name: text for name, text in self.catalog.files.items() if name.endswith(".root.json")}

    def _newest_root(self) -> Root:
        text = self.catalog.files[f"{len(self._roots())}.root.json"]
        return Metadata[Root].from_bytes(text.encode()).signed


def _store(path: Path, revision: int, roots: dict[str, str], index: r.Index, key: CryptoSigner) -> r.Catalog:
    listing = msgspec.json.encode(index)
    targets = Targets(revision, expires=NEVER, targets={r.INDEX: TargetFile.from_data(r.INDEX, listing)})
    snapshot = Snapshot(revision, expires=NEVER, meta={"targets.json": MetaFile(revision)})
    timestamp = Timestamp(revision, expires=NEVER, snapshot_meta=MetaFile(revision))
    files = {f"{role.type}.json": _signed(role, key) for role in (targets, snapshot, timestamp)}
    catalog = r.Catalog(revision, roots | files | {r.INDEX: listing.decode()})
    write_durably(path / CATALOG, msgspec.json.encode(catalog))
    return catalog


def _signed(role: Root | Targets | Snapshot | Timestamp, key: CryptoSigner) -> str:
    metadata = Metadata(role)  # type: ignore[type-var]
    metadata.sign(key)
    return metadata.to_bytes().decode()


def _appoint_release_key(root: Root, folder: Path) -> CryptoSigner:
    """Its file is named after it, so the old key is still there if the new root never gets stored."""
    key = CryptoSigner.generate_ed25519()
    for role in RELEASE_ROLES:
        for old in list(root.roles[role].keyids):
            root.revoke_key(old, role)
        root.add_key(key.public_key, role)
    write_durably(_release_key_file(folder, root), key.private_bytes)
    return key


def _release_key_file(folder: Path, root: Root) -> Path:
    return folder / f"release-{root.roles['targets'].keyids[0][:8]}.key"


def _load_key(path: Path, root: Root, role: str, advice: str) -> CryptoSigner:
    try:
        key = CryptoSigner(load_pem_private_key(path.read_bytes(), None))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice}") from None
    except (ValueError, TypeError):
        raise InputError(f"{path}: not a key. {advice}") from None
    if key.public_key.keyid not in root.roles[role].keyids:
        raise InputError(f"{path}: not the key that devices trust. {advice}")
    return key
