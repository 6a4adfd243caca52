"""The job file's `[data]` table: where the readings are, and whatever the files leave unsaid."""

import codecs
import re
from datetime import datetime
from typing import ClassVar, Literal
from zoneinfo import ZoneInfo

from fleet_core.settings import Settings

DAY_S = 86_400
MAX_BESIDE = 2
Quantity = Literal["flow", "rate", "speed", "occupancy"]

_SECONDS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
}


class DataSettings(Settings, frozen=True):
    """Every key is optional. A key left unset is worked out from the files, or asked for."""

    PATH_KEYS: ClassVar = dict.fromkeys(("paths", "graph", "outside_paths"), ".+")

    paths: tuple[str, ...] = ()
    graph: str | None = None
    graph_kind: Literal["weights", "distances"] | None = None

    # Which columns hold what.
    time: tuple[str, ...] = ()
    sensor: tuple[str, ...] = ()
    value: str | None = None
    beside: tuple[str, ...] = ()  # a sensor's other values, which the model reads but does not forecast
    layout: Literal["long", "wide"] | None = None
    header: bool | None = None
    sheet: str | None = None

    # How cells are written.
    encoding: str = "utf-8-sig"
    decimal: Literal["point", "comma"] | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None

    # What the readings mean.
    quantity: Quantity | None = None
    unit: str | None = None
    timezone: str | None = None
    clock: Literal["local", "utc"] = "local"
    stamps: Literal["start", "end"] = "start"
    repeats: Literal["mean", "sum", "first", "last"] | None = None

    # The time axis, and which sensors are on it.
    start: str | None = None
    step: str | None = None
    days: Literal["all", "weekdays"] = "all"
    min_coverage: float = 0.0

    # Weather, holidays and events: columns beside the readings, and files of their own.
    outside: tuple[str, ...] = ("auto",)
    outside_paths: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _ = self.step_s, self.start_time
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(
                f"data.encoding is {self.encoding!r}. Name a text encoding, such as cp1252 or utf-16"
            ) from None
        try:
            ZoneInfo(self.timezone) if self.timezone else None
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f"data.timezone is {self.timezone!r}. Name a zone such as Europe/Berlin or America/Chicago"
            ) from None
        if len(self.beside) > MAX_BESIDE:
            raise ValueError(f"data.beside names {len(self.beside)} values. Give at most {MAX_BESIDE}")
        if not 0 <= self.min_coverage <= 1:
            raise ValueError(f"data.min_coverage is a share from 0 to 1, not {self.min_coverage}")

    @property
    def step_s(self) -> int | None:
        if self.step is None:
            return None
        match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)? *([a-z]+?)s?", self.step.strip().lower())
        if not match or match[2] not in _SECONDS:
            raise ValueError(f"data.step is {self.step!r}. Write a number and a unit, as in 30s, 5min or 1h")
        seconds = float(match[1] or 1) * _SECONDS[match[2]]
        if not 30 <= seconds <= 3600 or seconds % 1 or DAY_S % seconds:
            raise ValueError(
                f"data.step is {self.step!r}. Give a step from 30s to 1h that divides the day, such as 5min"
            )
        return int(seconds)

    @property
    def start_time(self) -> datetime | None:
        """On the local clock, so an offset from UTC is dropped."""
        if self.start is None:
            return None
        try:
            return datetime.fromisoformat(self.start.strip().replace("/", "-").upper()).replace(tzinfo=None)
        except ValueError:
            raise ValueError(
                f"data.start is {self.start!r}. Write it year first, as in 2012-03-01 or 2012-03-01T06:00"
            ) from None


def spell_step(step_s: int) -> str:
    """As `data.step` takes it."""
    if step_s % 3600 == 0:
        return f"{step_s // 3600}h"
    return f"{step_s // 60}min" if step_s % 60 == 0 else f"{step_s}s"
