"""The bytes that have crossed a metered link this month. A restart never forgets any."""

import calendar
import contextlib
import datetime as dt
import logging
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from fleet_core.errors import InputError
from fleet_core.storage import write_durably

RESERVE = 0.1  # of the budget: for the round under way, and for heartbeats until the month ends
HEAD_START = 0.25  # of the budget, which may be spent ahead of an even pace
WRITES = 500  # in a month that uses the whole budget. Each books ahead, which spares the SD card
FIRST_YEAR = 1990  # a clock before this has not been set
MONTHS_KEPT = 12
AGENT_USE, UPDATER_USE = "data-use.json", "data-use-updates.json"  # two processes, so two files

log = logging.getLogger(__name__)


class Usage(msgspec.Struct, frozen=True):
    format: Literal[1]
    months: dict[str, Annotated[int, msgspec.Meta(ge=0)]]  # the month last in use comes last


class DataBudget:
    def __init__(
        self, monthly_mb: float | None, path: Path | None = None, beside: Path | None = None
    ) -> None:
        """`beside` is the record of another process that draws on the same budget."""
        self._beside = beside
        self.limit = None if monthly_mb is None else round(monthly_mb * 1e6)
        self._path = path
        self._spent: dict[str, int] = {}
        if path and path.exists():
            try:
                self._spent = msgspec.json.decode(path.read_bytes(), type=Usage).months
            except (msgspec.MsgspecError, UnicodeDecodeError) as error:
                raise InputError(
                    f"{path}: the record of data use is damaged or from a newer release ({error}). Upgrade, or "
                    "delete it to count this month from zero"
                ) from None
        self._booked = dict(self._spent)

    def spent(self, today: dt.date) -> int:
        month, others = self._month(today), {}
        if self._beside:
            with contextlib.suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError):
                others = msgspec.json.decode(self._beside.read_bytes(), type=Usage).months
        if today.year < FIRST_YEAR and others:
            return self._spent.get(month, 0) + next(reversed(others.values()))
        return self._spent.get(month, 0) + others.get(month, 0)

    def add(self, count: int, today: dt.date) -> None:
        month = self._month(today)
        self._spent[month] = self._spent.pop(month, 0) + count
        self._spent = dict(list(self._spent.items())[-MONTHS_KEPT:])
        if self.limit is not None and self._spent[month] > self._booked.get(month, 0):
            self._store({**self._spent, month: self._spent[month] + max(self.limit // WRITES, 1024)})

    def close(self) -> None:
        """Gives back what was booked ahead."""
        if self.limit is not None and self._spent != self._booked:
            self._store(dict(self._spent))

    def exhausted(self, today: dt.date) -> str | None:
        """Why the device must leave its jobs until the month ends."""
        if self.limit is not None and self.spent(today) >= (1 - RESERVE) * self.limit:
            return f"this month's data budget of {self.limit / 1e6:g} MB is spent"
        return None

    def ahead(self, today: dt.date, lead: float = 0.0) -> str | None:
        """Why it should skip rounds for now, so that the budget lasts the month."""
        passed = today.day / calendar.monthrange(today.year, today.month)[1]
        if self.limit is not None and self.spent(today) >= (passed + HEAD_START + lead) * self.limit:
            return f"saving data, so that {self.limit / 1e6:g} MB lasts the month"
        return None

    def _month(self, today: dt.date) -> str:
        if today.year < FIRST_YEAR and self._spent:
            return next(reversed(self._spent))
        return f"{today.year}-{today.month:02}"

    def _store(self, months: dict[str, int]) -> None:
        self._booked = months
        if self._path:
            try:
                write_durably(self._path, msgspec.json.encode(Usage(1, months)))
            except OSError as error:  # a full disk: the count in memory still holds
                log.warning("cannot record data use in %s: %s", self._path, error.strerror)
