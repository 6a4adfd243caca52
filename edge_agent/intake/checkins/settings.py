"""The `[data]` table of a job on check-ins."""

from typing import ClassVar, Literal

from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.definition import TaskData


class CheckinData(TaskData, frozen=True):
    """Every key is optional. A key left unset is worked out from the files, or asked for."""

    PATH_KEYS: ClassVar = dict.fromkeys(("paths", "catalogue"), ".+")

    catalogue: str | None = None  # the public list of places, if it is not among the paths
    collection: str | None = None  # which, of a folder that holds several published sets

    # Which columns hold what.
    person: str | None = None  # without such a column, each file is one person's
    place: str | None = None  # without such a column, a place is a position
    time: tuple[str, ...] = ()
    latitude: str | None = None
    longitude: str | None = None
    category: str | None = None

    # What the rows mean.
    timezone: str | None = None
    clock: Literal["local", "utc"] = "local"  # of times written without an offset
    repeats: Literal["drop", "keep"] | None = None  # by default dropped, where the file has dates

    # How cells are written.
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal["point", "comma"] | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        _ = self.spelling

    @property
    def spelling(self) -> DataSettings:
        """As the readers of tables take it."""
        return DataSettings(
            time=self.time,
            timezone=self.timezone,
            clock=self.clock,
            sheet=self.sheet,
            encoding=self.encoding,
            decimal=self.decimal,
            missing=(*self.missing, "-999"),
            date_order=self.date_order,
            time_format=self.time_format,
        )
