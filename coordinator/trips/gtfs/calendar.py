"""The days on which each service runs, and the instant from which a day's times count."""

from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from coordinator.trips.gtfs.archive import Archive
from coordinator.trips.table import Table
from fleet_core.arrays import Flags, Indices
from fleet_core.errors import InputError

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(frozen=True, eq=False)
class Calendar:
    """Days are ordinals."""

    weekdays: Flags  # (services, 7)
    periods: Indices  # (services, 2) the first day and the last
    exceptions: Indices  # (n, 3) service, day, whether it runs
    first_day: date
    last_day: date

    def running(self, day: date) -> Flags:
        number = day.toordinal()
        runs = (
            self.weekdays[:, day.weekday()] & (self.periods[:, 0] <= number) & (number <= self.periods[:, 1])
        )
        service, _, added = self.exceptions[self.exceptions[:, 1] == number].T
        runs[service] = added
        return runs


def day_start(day: date, zone: str) -> int:
    """Twelve hours before noon, in Unix seconds. That is not midnight when the clocks change."""
    return int(datetime.combine(day, time(12), ZoneInfo(zone)).timestamp()) - 12 * 3600


def read_calendar(archive: Archive) -> tuple[Calendar, dict[str, int]]:
    weekly = archive.optional("calendar.txt", "service_id", *WEEKDAYS, "start_date", "end_date")
    weekly, ids = weekly.keyed("service_id")
    dated = archive.optional("calendar_dates.txt", "service_id", "date", "exception_type")
    service = np.array([ids.setdefault(one, len(ids)) for one in dated.text("service_id")], np.int64)
    exceptions = np.column_stack([service, _days(dated, "date"), dated.whole("exception_type", 1, 2) == 1])
    weekdays, periods = np.zeros((len(ids), 7), bool), np.zeros((len(ids), 2), np.int64)
    weekdays[: len(weekly)] = np.column_stack([weekly.whole(day, 0, 1) for day in WEEKDAYS])
    periods[: len(weekly)] = np.column_stack([_days(weekly, "start_date"), _days(weekly, "end_date")])
    if (reverse := periods[:, 0] > periods[:, 1]).any():
        weekly.refuse(int(reverse.argmax()), "end_date", "Give a day that is not before start_date")
    days = np.concatenate([periods[weekdays.any(axis=1)].ravel(), exceptions[exceptions[:, 2] == 1, 1]])
    if not len(days):
        raise InputError(f"{archive.path}: no day has service. Add calendar.txt or calendar_dates.txt")
    first, last = date.fromordinal(days.min()), date.fromordinal(days.max())
    return Calendar(weekdays, periods, exceptions, first, last), ids


def _days(table: Table, column: str) -> Indices:
    return table.parse(
        column, lambda text: date.fromisoformat(text).toordinal(), np.int64, "Write it as YYYYMMDD"
    )
