"""A simulation's settings: a job, and the data and devices to run it on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from edge_agent.intake.settings import DataSettings
from edge_agent.privacy.policy import Policy
from fleet_core.job.spec import Job
from fleet_core.settings import load_settings
from wayside.simulation.faults.settings import Faults
from wayside.simulation.stream.settings import Stream

DEFAULT_DEVICES = 8


class Simulation(Job, frozen=True):
    PATH_KEYS: ClassVar = {"model": r".+\.py(?=:)"}

    devices: Annotated[int, Meta(ge=1, le=2000)] | None = None  # None: 8, or one a sensor if there are fewer
    baselines: tuple[Literal["alone", "central"], ...] = ()  # beside those that need no training
    data: DataSettings = DataSettings()
    policy: Policy = Policy()  # of every device
    stream: Stream = Stream()
    faults: Faults = Faults()

    def job(self) -> Job:
        """The part that devices are sent."""
        return Job(**{name: getattr(self, name) for name in Job.__struct_fields__})


def load_simulation(
    path: Path | None = None, overrides: Sequence[str] = (), flags: Mapping[str, Any] = {}
) -> Simulation:
    """Settings from a job file, `KEY=VALUE` overrides and flags, each overriding the one before."""
    return load_settings(Simulation, path, overrides, flags)
