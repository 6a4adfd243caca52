"""A simulation's settings: a job, and the data and devices to run it on."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar, cast

import msgspec
from msgspec import Meta

from edge_agent.intake.settings import DataSettings
from edge_agent.privacy.policy import Policy
from fleet_core.job.spec import TRAFFIC, Job
from fleet_core.settings import load_settings, peek, with_table
from wayside.simulation.faults.settings import Faults
from wayside.simulation.stream.settings import Stream

if TYPE_CHECKING:
    from edge_agent.tasks.catalog import AnyTask

DEFAULT_DEVICES = 8
PERSONAL = {"privacy.mode": "private", "baselines": ("alone",)}  # for every task on people's records


class Simulation(Job, frozen=True):
    """For a task other than traffic, `data` is that task's own table, and `definition` the task."""

    PATH_KEYS: ClassVar = {"model": r".+\.py(?=:)"}
    source: ClassVar[str] = TRAFFIC  # the task's name, or the file that defines it
    if TYPE_CHECKING:
        definition: ClassVar[AnyTask]

    devices: Annotated[int, Meta(ge=1, le=20_000)] | None = None  # None: 8 for traffic, else one a person
    baselines: tuple[Literal["alone", "central"], ...] = ()  # beside those that need no training
    seeds: Annotated[int, Meta(ge=1, le=100)] = 1  # runs on people's records, for tests over seeds
    data: DataSettings = DataSettings()
    policy: Policy = Policy()  # of every device
    stream: Stream = Stream()
    faults: Faults = Faults()

    @property
    def task_data(self) -> Any:
        """`data`, for a task other than traffic."""
        return self.data

    def job(self) -> Job:
        """The part that devices are sent."""
        return Job(**{name: getattr(self, name) for name in Job.__struct_fields__})

    def __reduce__(self) -> tuple[Callable[..., "Simulation"], tuple[Any, ...]]:
        """A task's class of settings is made on demand, so another process has to make it again."""
        fields = {name: getattr(self, name) for name in Simulation.__struct_fields__}
        return _rebuild, (self.source, msgspec.msgpack.encode(fields))


S = TypeVar("S", bound=Simulation)


def load_simulation(
    path: Path | None = None, overrides: Sequence[str] = (), flags: Mapping[str, Any] = {}
) -> Simulation:
    """Settings from a job file, `KEY=VALUE` overrides and flags, each overriding the one before."""
    return load_for_task(Simulation, path, overrides, flags)


def load_for_task(base: type[S], path: Path | None, overrides: Sequence[str], flags: Mapping[str, Any]) -> S:
    """The task decides which keys `[data]` has, and what the defaults are."""
    source = peek("task", path, overrides, flags) or TRAFFIC
    source = str(Path(source).resolve()) if source.endswith(".py") else source.lower()
    kind = cast("type[S]", _settings_for(base, source))
    if kind is base:
        return load_settings(base, path, overrides, {**flags, "task": source})
    task = kind.definition
    flags, defaults = {**flags, "task": task.name}, {**PERSONAL, **task.defaults}
    first = load_settings(kind, path, overrides, flags, defaults)
    return load_settings(kind, path, overrides, flags, {**defaults, **task.defaults_for(first)})


@cache
def _settings_for(base: type[Simulation], source: str) -> type[Simulation]:
    if source == TRAFFIC:
        return base
    from edge_agent.tasks.catalog import find_task, load_task_file

    task = load_task_file(Path(source)) if source.endswith(".py") else find_task(source)
    return with_table(base, "data", task.settings, source=source, definition=task)


def _rebuild(source: str, fields: bytes) -> Simulation:
    return msgspec.msgpack.decode(fields, type=_settings_for(Simulation, source))
