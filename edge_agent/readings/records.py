"""Readings on their way into the store, and the account of what became of them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from fleet_core.arrays import Flags, Floats, Indices

Fault = Literal[
    "malformed",
    "bad_name",
    "bad_value",
    "bad_time",
    "ahead_of_clock",
    "too_old",
    "too_many_sensors",
    "past_limit",
]
MAX_NAME = 128
MAX_PROBLEMS = 10
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Parcel:
    """One entry for each reading. Times are seconds on the local wall clock, as in a Series."""

    sensors: tuple[str, ...]
    columns: Indices  # into `sensors`
    times: Indices
    values: Floats

    def where(self, wanted: Flags) -> "Parcel":
        return Parcel(self.sensors, self.columns[wanted], self.times[wanted], self.values[wanted])


class Receipt(msgspec.Struct):
    """Each reading is counted once, under one heading. Receipts add."""

    stored: int = 0
    repeated: int = 0  # the store held this very reading
    corrected: int = 0  # it held another value for this sensor and time, and the later one stands
    set_aside: dict[Fault, int] = {}
    problems: list[str] = []  # the newest few, in words

    def refuse(self, fault: Fault, problem: str, count: int = 1) -> None:
        if count:
            self.add(Receipt(set_aside={fault: count}, problems=[problem]))

    def add(self, other: "Receipt") -> None:
        self.stored += other.stored
        self.repeated += other.repeated
        self.corrected += other.corrected
        for fault, count in other.set_aside.items():
            self.set_aside[fault] = self.set_aside.get(fault, 0) + count
        self.problems = [*self.problems, *other.problems][-MAX_PROBLEMS:]


class Meaning(msgspec.Struct, frozen=True):
    """What the stored numbers are. Each part is fixed by the settings, or by the first readings to show it."""

    slot_s: int | None = None
    quantity: str = ""
    unit: str = ""
    date_order: str = ""

    def clash(self, other: "Meaning") -> str | None:
        for part, name in (("slot_s", "step in seconds"), ("quantity", "quantity"), ("unit", "unit")):
            own, given = getattr(self, part), getattr(other, part)
            if own and given and own != given:
                return f"the {name} is {given}, but that of the stored readings is {own}"
        return None

    def joined(self, other: "Meaning") -> "Meaning":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Meaning(*(own or given for own, given in pairs))


def wall_seconds(moment: datetime, zone: ZoneInfo | None) -> int:
    """A moment with an offset moves to `zone`, or to the system's if that is None. Others are local already."""
    local = moment.astimezone(zone) if moment.tzinfo else moment
    return int((local.replace(tzinfo=None) - _EPOCH).total_seconds())


def spell_time(seconds: int) -> str:
    return str(np.datetime64(int(seconds), "s"))
