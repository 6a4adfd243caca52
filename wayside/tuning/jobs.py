"""The user's job with some settings changed: as a job file, and as a name for its result."""

import hashlib
import importlib.metadata
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from edge_agent.intake.files import list_folder
from fleet_core.errors import InputError
from wayside.simulation.settings import Simulation, load_simulation

Value = bool | int | float | str


@dataclass(frozen=True)
class Given:
    """A job as the command line gives it."""

    path: Path | None = None
    overrides: Sequence[str] = ()
    flags: Mapping[str, Any] = field(default_factory=dict)

    def load(
        self, under: Sequence[str] = (), over: Sequence[str] = (), flags: Mapping[str, Any] = {}
    ) -> Simulation:
        """Settings `under` yield to the user's `--set`. Those `over` beat that and the user's flags."""
        beaten = {key_of(setting) for setting in over}
        kept = {key: value for key, value in self.flags.items() if key not in beaten}
        simulation = load_simulation(self.path, [*under, *self.overrides, *over], {**kept, **flags})
        if not simulation.data.paths:
            raise InputError("no data. Give --data FILE, or paths under [data] in the job file")
        return simulation


def key_of(setting: str) -> str:
    return setting.partition("=")[0].strip().lower()


def as_settings(changes: Mapping[str, Value]) -> list[str]:
    """As `--set` takes them."""
    return [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in changes.items()
    ]


def job_file(simulation: Simulation) -> str:
    """TOML of all that differs from the task's defaults. Paths are absolute, so that it runs from anywhere."""
    return tomli_w.dumps(_table(simulation, lambda path: str(Path(path).resolve())))


def job_digest(simulation: Simulation) -> str:
    """The same for the same settings, contents of files and version of Wayside, wherever the files lie."""
    table = _table(simulation, lambda path: _contents(Path(path)))
    return digest([importlib.metadata.version("wayside"), table])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _table(simulation: Simulation, named: Callable[[str], str]) -> dict[str, Any]:
    defaults = load_simulation(None, (), {"task": simulation.source})
    table = _differences(simulation, defaults)
    table = {"task": "", **table}
    table["task"] = named(simulation.source) if simulation.source.endswith(".py") else simulation.source
    file, _, function = simulation.model.rpartition(":")
    if file.endswith(".py") and "model" in table:
        table["model"] = f"{named(file)}:{function}"
    data = table.get("data", {})
    for key in data.keys() & simulation.data.PATH_KEYS.keys():
        data[key] = named(data[key]) if isinstance(data[key], str) else list(map(named, data[key]))
    return table


def _differences(settings: msgspec.Struct, defaults: msgspec.Struct) -> dict[str, Any]:
    table = {}
    for name in settings.__struct_fields__:
        value, usual = getattr(settings, name), getattr(defaults, name)
        if value != usual:
            nested = isinstance(value, msgspec.Struct) and isinstance(usual, msgspec.Struct)
            table[name] = _differences(value, usual) if nested else _without_none(msgspec.to_builtins(value))
    return table


def _without_none(value: Any) -> Any:
    """TOML has no word for it, and leaving the key out means the same."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return list(map(_without_none, value)) if isinstance(value, list | tuple) else value


def _contents(path: Path) -> str:
    try:
        files = list_folder(path) if path.is_dir() else [path]
        if not all(file.is_file() for file in files):
            problem = (
                "not a plain file, so it cannot be read for each run" if path.exists() else "no such file"
            )
            raise InputError(f"{path}: {problem}. Check the path")
        return digest([_file_digest(file.resolve(), file.stat().st_mtime_ns) for file in files])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from None


@cache
def _file_digest(path: Path, _changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
