"""A whole fleet in one file, taken while the coordinator runs."""

import os
import shutil
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from coordinator.home import folder
from coordinator.home.authority import Authority
from coordinator.home.founding import furnishing
from coordinator.store import audit, devices, jobs
from coordinator.store.database import Store, StoreUnwritable
from fleet_core.errors import InputError

MARK = b"wayside backup 1"


def back_up(home: folder.Home, out: Path) -> None:
    """The file holds the fleet's keys, so only its owner may read it."""
    if out.exists() and not _is_backup(out):
        raise InputError(f"{out}: exists, and is not an earlier backup. Give the name of a new file")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=out.parent) as scratch:
            snapshot, draft = Path(scratch, folder.STORE), Path(scratch, "draft")
            with Store(home / folder.STORE) as store:
                store.copy_to(snapshot)
            draft.touch(0o600)
            with draft.open("wb") as file:
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    archive.comment = MARK
                    for name in folder.IRREPLACEABLE:
                        archive.write(snapshot if name == folder.STORE else home / name, name)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(out)
    except (OSError, StoreUnwritable) as error:
        raise InputError(f"{out}: cannot write the backup ({error}). Choose another place") from None


def restore(backup: Path, path: Path) -> folder.Home:
    """Into an empty folder. Tokens that were unused at the backup are void, as they may have been used since."""
    if not _is_backup(backup):
        raise InputError(
            f"{backup}: not a backup that this Wayside reads. Give a file from `coordinator backup`"
        )
    with furnishing(path) as draft:
        try:
            with zipfile.ZipFile(backup) as archive:
                for name in folder.IRREPLACEABLE:
                    (draft / name).touch(0o600)
                    with archive.open(name) as source, (draft / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
                        target.flush()
                        os.fsync(target.fileno())
        except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
            raise InputError(f"{backup}: damaged ({error}). Restore an earlier backup") from None
        Authority.load(folder.Home.open(draft))
        now = time.time()
        with Store(draft / folder.STORE) as store, store.transaction():
            jobs.leap_ahead(store, now)
            devices.void_tokens(store)
            audit.note(store, now, audit.OPERATOR, "fleet.restore", backup.name)
    return folder.Home.open(path)


def _is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == MARK
    except (OSError, zipfile.BadZipFile):
        return False
