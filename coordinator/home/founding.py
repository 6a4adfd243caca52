"""Makes a fleet's folder: whole, or not at all."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from coordinator.home import folder
from coordinator.home.authority import Authority, pem
from coordinator.home.renewal import renew_files
from coordinator.home.settings import CoordinatorSettings
from coordinator.store import audit, devices
from coordinator.store.database import Store, StoreUnwritable
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.storage import write_durably


def found_fleet(path: Path, settings: CoordinatorSettings) -> folder.Home:
    now, authority = time.time(), Authority.found(settings.fleet)
    with furnishing(path) as draft:
        write_durably(draft / folder.SETTINGS, _as_toml(settings).encode())
        write_durably(draft / folder.AUTHORITY, pem(authority.certificate), mode=0o644)
        write_durably(draft / folder.AUTHORITY_KEY, pem(authority.key))
        write_durably(draft / folder.SIGNING_KEY, Identity(settings.fleet, COORDINATOR).private_pem)
        with Store(draft / folder.STORE, create=True) as store, store.transaction():
            store.execute("INSERT INTO fleet VALUES (?, 0)", now)
            audit.note(store, now, audit.OPERATOR, "fleet.init", settings.fleet)
    return folder.Home.open(path)


@contextlib.contextmanager
def furnishing(path: Path) -> Iterator[Path]:
    """A draft folder whose files move to `path` if the block succeeds, and are completed there."""
    draft = None
    try:
        if path.exists() and (not path.is_dir() or any(one.name != "lost+found" for one in path.iterdir())):
            raise InputError(
                f"{path}: not an empty folder, and a fleet's keys are never overwritten. Choose another"
            )
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=path))  # inside, as `path` may be a mount point
        yield draft
        for file in sorted(draft.iterdir(), key=lambda file: file.name == folder.SETTINGS):
            file.replace(path / file.name)
        home = folder.Home.open(path)
        with Store(home / folder.STORE) as store:
            now = time.time()
            renew_files(home, Authority.load(home), devices.revocations(store, now), now)
    except (OSError, StoreUnwritable) as error:
        raise InputError(f"{path}: cannot write there ({error}). Choose another folder") from None
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)


def _as_toml(settings: CoordinatorSettings) -> str:
    """Only what differs from the defaults, and the address, which is what people come to change."""
    shown = {"format", "fleet", "host", "api_port", "broker_port"}
    lines = ["# The coordinator's settings. Restart it after a change."]
    defaults = dict(_dotted(msgspec.to_builtins(CoordinatorSettings())))
    for key, value in _dotted(msgspec.to_builtins(settings)):
        if key in shown or value != defaults[key]:
            lines.append(f"{key} = {msgspec.json.encode(value).decode()}")
    return "\n".join(lines) + "\n"


def _dotted(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
