"""The `[data]` table of a task on GPS traces."""

from typing import Literal

from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.definition import TaskData


class TraceData(TaskData, frozen=True):
    """Every key but `paths` is worked out from the files, or asked for."""

    # Which columns of a table hold what.
    person: str | None = None
    latitude: str | None = None
    longitude: str | None = None
    label: str | None = None
    time: tuple[str, ...] = ()
    sheet: str | None = None

    # How cells are written.
    encoding: str = "utf-8-sig"
    decimal: Literal["point", "comma"] | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None
    timezone: str | None = None
    coordinates: Literal["as-written", "swapped"] = "as-written"

    def __post_init__(self) -> None:
        self.for_tables()

    def for_tables(self) -> DataSettings:
        keys = ("time", "sheet", "encoding", "decimal", "missing", "date_order", "time_format", "timezone")
        return DataSettings(**{key: getattr(self, key) for key in keys})
