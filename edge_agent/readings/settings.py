"""The agent's `[readings]` table: how much is kept, and how fast it may come."""

from typing import Annotated

from msgspec import Meta

from edge_agent.intake.settings import DataSettings
from fleet_core.settings import Settings

DEFAULT_STEP_S = 300  # for pushed readings, which say nothing of their step


class ReadingSettings(Settings, frozen=True):
    keep_days: Annotated[int, Meta(ge=2, le=400)] = 28  # four of each weekday
    max_sensors: Annotated[int, Meta(ge=1, le=4096)] = 256
    every: str | None = None  # how often a sensor reports, if that is more often than data.step
    max_per_s: Annotated[int, Meta(ge=1)] = 2000  # pushed readings, on average
    poll_s: Annotated[float, Meta(ge=0.05, le=3600)] = 5.0  # between looks at the watched files
    settle_s: Annotated[float, Meta(ge=0, le=3600)] = 10.0  # until a last line with no ending is believed

    def __post_init__(self) -> None:
        try:
            _ = self.every_s
        except ValueError as error:
            raise ValueError(str(error).replace("data.step", "readings.every")) from None

    @property
    def every_s(self) -> int | None:
        return DataSettings(step=self.every).step_s
