"""The agent's settings file, and the folder that holds its state."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from edge_agent.intake.settings import DAY_S, DataSettings
from edge_agent.readings.settings import DEFAULT_STEP_S, ReadingSettings
from edge_agent.serving.settings import AlertSettings, ForecastSettings, HttpSettings, MqttSettings
from fleet_core.job.spec import TRAFFIC
from fleet_core.settings import Settings, load_settings, peek, with_table

if TYPE_CHECKING:
    from edge_agent.tasks.definition import TaskData

SETTINGS_FILE = "agent.toml"
POLICY_FILE = "policy.toml"
ADDRESS_FILE = "address"  # the URL of the running agent
MAX_CELLS = 50_000_000  # 200 MB of readings


class UnitSettings(Settings, frozen=True):
    """What every agent has, whatever its task."""

    task: str = TRAFFIC
    profile: str | None = None  # a name or a file; None recognizes the board
    policy: str | None = None  # the owner's file; None takes policy.toml in the state folder, if it is there
    uplink: bool = True  # false runs alone, enrolled or not
    sysfs: str = "/sys"  # where heat and throttling are read, for a container that mounts it elsewhere
    http: HttpSettings = HttpSettings()


class PeopleSettings(UnitSettings, frozen=True):
    if TYPE_CHECKING:
        data: TaskData = TaskData()  # the task's own table


class AgentSettings(UnitSettings, frozen=True):
    """A roadside unit's."""

    data: DataSettings = DataSettings()
    readings: ReadingSettings = ReadingSettings()
    forecast: ForecastSettings = ForecastSettings()
    alerts: AlertSettings = AlertSettings()
    mqtt: MqttSettings = MqttSettings()

    def __post_init__(self) -> None:
        every_s, step_s = self.readings.every_s, self.data.step_s
        if every_s and (not step_s or step_s % every_s):
            raise ValueError("with readings.every, set data.step to a whole multiple of it")
        if every_s and every_s != step_s and not self.data.quantity:
            raise ValueError("with readings.every, set data.quantity: flows add up, and the others average")
        if self.data.start and (
            len(self.data.paths) > 1 or any(Path(path).is_dir() for path in self.data.paths)
        ):
            raise ValueError("data.start dates the rows of one file. Watch that file alone, or leave it out")
        if self.most_cells > MAX_CELLS:
            raise ValueError(
                "the store could outgrow 200 MB. Lower readings.keep_days or readings.max_sensors"
            )

    @property
    def most_cells(self) -> int:
        slot_s = self.readings.every_s or self.data.step_s or DEFAULT_STEP_S
        return self.readings.keep_days * DAY_S // slot_s * self.readings.max_sensors


def load_agent_settings(
    file: Path | None, overrides: Sequence[str] = (), flags: Mapping[str, Any] = {}
) -> UnitSettings:
    """The task decides which other keys there are."""
    task = (peek("task", file, overrides, flags) or TRAFFIC).lower()
    if task == TRAFFIC:
        return load_settings(AgentSettings, file, overrides, {**flags, "task": task})
    from edge_agent.tasks.catalog import find_task

    kind = with_table(PeopleSettings, "data", find_task(task).settings)
    return load_settings(kind, file, overrides, {**flags, "task": task})


def default_state() -> Path:
    return Path(os.environ.get("WAYSIDE_STATE") or platformdirs.user_state_path("wayside") / "agent")
