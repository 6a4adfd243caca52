"""The output folder. An earlier run's files are replaced only when all of the new ones are complete."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet_core.errors import InputError

RESERVED = ("report.json", "report.html", "artifact")


def check_outputs(out: Path, predictions: Path | None, inputs: Iterable[Path]) -> None:
    """Refuses, before any training, what could not be written or would overwrite an input."""
    _check_folder(out, "--out")
    _check_folder(out / "artifact", "--out")
    inputs = list(inputs)
    for name in ("report.json", "report.html"):
        check_file(out / name, "--out", inputs)
    if predictions:
        if any(predictions.resolve().is_relative_to(out.resolve() / name) for name in RESERVED):
            raise InputError(
                f"{predictions}: the run's own output goes there. Give --predictions another name"
            )
        if out.resolve().is_relative_to(predictions.resolve()):
            raise InputError(f"{predictions}: that is the --out folder. Give --predictions a file name")
        check_file(predictions, "--predictions", inputs)


def check_file(file: Path, flag: str, inputs: Iterable[Path]) -> None:
    """The same, for one file."""
    _check_folder(file.parent, flag)
    if file.is_dir():
        raise InputError(f"{file}: that is a folder, where a file must go. Choose another name")
    if file.exists() and not file.is_file():  # moving a file onto /dev/null would replace it
        raise InputError(f"{file}: that is a device or a pipe, where a file must go. Choose another name")
    if file.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"{file}: that is one of the inputs, and would be lost. Choose another name")


def _check_folder(folder: Path, flag: str) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: not a folder. Give {flag} another place")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: no permission to write there. Give {flag} another place")


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A place to write. On success its files move to the same places under `folder`; others there are kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".wayside-", dir=folder))
        try:
            yield stage
            for file in sorted(path for path in stage.rglob("*") if path.is_file()):
                target = folder / file.relative_to(stage)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        finally:
            shutil.rmtree(stage)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Free some space or choose another place"
        ) from None
