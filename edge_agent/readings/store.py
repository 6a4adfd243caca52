"""A device's newest days of readings. One value for each sensor and slot, so taking a reading twice is harmless.

Readings are taken into memory and reach the disk with the next `flush`, together with their counts and the
place in the file that they came from. While the disk is full they stay in memory, and forecasts go on.
"""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from edge_agent.intake.grid import resample
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DAY_S, DataSettings, Quantity
from edge_agent.readings.database import Database
from edge_agent.readings.days import Days
from edge_agent.readings.frontier import Frontier
from edge_agent.readings.records import MAX_NAME, Fault, Meaning, Parcel, Receipt, spell_time
from edge_agent.readings.settings import DEFAULT_STEP_S, ReadingSettings
from fleet_core.arrays import Flags, Indices
from fleet_core.errors import InputError

MAX_VALUE = 1e9
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # would garble a terminal or a log
EARLIEST_S = 10_957 * DAY_S  # 2000; anything before comes from a clock that was never set
LATEST_S = 84_006 * DAY_S  # 2200

log = logging.getLogger(__name__)


class Summary(msgspec.Struct):
    meaning: Meaning = Meaning()
    newest_s: int = 0
    counts: Receipt = msgspec.field(default_factory=Receipt)


class Store:
    """Any thread may call it."""

    def __init__(
        self, path: Path, settings: ReadingSettings, data: DataSettings, clock: Callable[[], int]
    ) -> None:
        """`clock` gives the device's own idea of the local time."""
        self.on_change: Callable[[], None] = lambda: None
        self.revision = 0  # rises whenever a reading is stored or corrected
        self.disk_problem: str | None = None
        self.clock = clock
        self._settings, self._data = settings, data
        self._lock, self._writing = threading.RLock(), threading.Lock()
        self._database = Database(path)
        self._saved = self._database.records()
        self._records: dict[str, bytes | None] = {}  # to be saved
        self._sensors = msgspec.json.decode(self._saved.get("sensors", b"[]"), type=list[str])
        self._summary = msgspec.json.decode(self._saved.get("summary", b"{}"), type=Summary)
        wanted = Meaning(settings.every_s or data.step_s, data.quantity or "", data.unit or "")
        if clash := self.meaning.clash(wanted):
            self._database.close()
            raise InputError(f"{path}: in the settings {clash}. Change them back, or move this file away")
        self._summary.meaning = self.meaning.joined(wanted)
        self._frontier = Frontier(self._summary.newest_s)
        self._days = Days(self.meaning.slot_s or DEFAULT_STEP_S)
        for time_s, packed in self._database.slots():
            self._days.load(time_s, packed)
        self._evict()

    @property
    def meaning(self) -> Meaning:
        return self._summary.meaning

    @property
    def newest_s(self) -> int:
        return self._frontier.newest_s

    @property
    def slot_s(self) -> int:
        return self._days.slot_s

    @property
    def step_s(self) -> int:
        return self._data.step_s or self.slot_s

    def counts(self) -> Receipt:
        """Of all readings since the store was made."""
        total = Receipt()
        with self._lock:
            total.add(self._summary.counts)
        return total

    def records(self, prefix: str) -> dict[str, bytes]:
        with self._lock:
            both = {**self._saved, **self._records}
        return {name: body for name, body in both.items() if body and name.startswith(prefix)}

    def keep(self, records: Mapping[str, bytes | None]) -> None:
        """Saves small records with the next flush. None deletes one."""
        with self._lock:
            self._records |= records

    def count(self, receipt: Receipt) -> None:
        with self._lock:
            self._summary.counts.add(receipt)

    def learn(self, meaning: Meaning) -> None:
        with self._lock:
            if clash := self.meaning.clash(meaning):
                raise InputError(f"{clash}. Give readings of one kind")
            self._summary.meaning = self.meaning.joined(meaning)
            self._days.slot_s = self.meaning.slot_s or DEFAULT_STEP_S

    def add(self, parcel: Parcel, receipt: Receipt, records: Mapping[str, bytes | None] = {}) -> Receipt:
        """Completes `receipt`, which holds what the source has set aside. `records` are saved with the readings."""
        with self._lock:
            parcel = parcel.where(_sound(parcel, receipt))
            if len(parcel.times):
                self.learn(Meaning(self.slot_s))
                self._admit(parcel, receipt)
            self.count(receipt)
            self.keep(records)
            if changed := receipt.stored or receipt.corrected:
                self.revision += 1
        if changed:
            self.on_change()
        return receipt

    def flush(self) -> bool:
        """Whether everything taken so far is on disk. Counts alone are not worth a write."""
        return self._commit(only_if_due=True)

    def close(self) -> None:
        self._commit(only_if_due=False)
        with self._writing:
            self._database.close()

    def series(self) -> Series | None:
        """A copy, up to the newest reading. A sensor keeps its column for as long as it has readings."""
        with self._lock:
            newest_s, sensors, step_s = self._frontier.newest_s, tuple(self._sensors), self.step_s
            days = sorted(day for day in self._days.tables if day <= newest_s // DAY_S)
            if not days:
                return None
            tables = [self._days.table(day, len(sensors)) for day in days]
            if step_s > self.slot_s:
                quantity = cast("Quantity | None", self.meaning.quantity or None)
                tables = [
                    resample(one.reshape(DAY_S // step_s, -1, len(sensors)), quantity) for one in tables
                ]
            values = np.concatenate(tables)
        times = (np.array(days)[:, None] * DAY_S + np.arange(0, DAY_S, step_s)).ravel()
        filled = np.flatnonzero(~np.isnan(values).all(axis=1) & (times <= newest_s))
        if not len(filled):
            return None
        rows, meaning = slice(filled[0], filled[-1] + 1), self.meaning
        stamps = times[rows].astype("datetime64[s]")
        return Series(sensors, values[rows], stamps, step_s, unit=meaning.unit, quantity=meaning.quantity)

    def _admit(self, parcel: Parcel, receipt: Receipt) -> None:
        believed, doubted = self._frontier.sift(parcel, self.clock(), self.step_s)
        _refuse(
            receipt,
            "ahead_of_clock",
            parcel,
            ~believed,
            "is ahead of the device's clock and of the other readings. Check both clocks and data.timezone",
        )
        for earlier in doubted:
            self._summary.counts.set_aside["ahead_of_clock"] -= len(earlier.times)
            self._put(earlier, self._summary.counts)
        self._put(parcel.where(believed), receipt)
        self._evict()

    def _put(self, parcel: Parcel, receipt: Receipt) -> None:
        days = parcel.times // DAY_S
        known = {*self._days.tables, *np.unique(days).tolist()}
        past = sorted(day for day in known if day <= self._frontier.newest_s // DAY_S)
        old = days < min(past[-self._settings.keep_days :], default=0)
        _refuse(receipt, "too_old", parcel, old, "is older than the days kept. Raise readings.keep_days")
        parcel = parcel.where(~old)
        columns = self._columns(parcel)
        _refuse(receipt, "too_many_sensors", parcel, columns < 0, "has no room. Raise readings.max_sensors")
        parcel, columns = parcel.where(columns >= 0), columns[columns >= 0]

        times = parcel.times // self.slot_s * self.slot_s
        cells = times * len(self._sensors) + columns
        order = np.argsort(cells, kind="stable")
        cells, values = cells[order], parcel.values[order]
        first, last = np.diff(cells, prepend=-1) != 0, np.diff(cells, append=-1) != 0
        before = np.roll(values, 1)
        before[first] = self._days.put(times[order[last]], columns[order[last]], values[last])
        stored, repeated = int(np.isnan(before).sum()), int((before == values).sum())
        receipt.add(Receipt(stored, repeated, len(values) - stored - repeated))

    def _columns(self, parcel: Parcel) -> Indices:
        """Each reading's column, or -1. In a full store a newcomer gets that of a sensor with no readings left."""
        index = {name: column for column, name in enumerate(self._sensors)}
        present = [parcel.sensors[own] for own in np.unique(parcel.columns)]
        free: list[int] | None = None
        for name in (name for name in present if name not in index):
            if len(self._sensors) < self._settings.max_sensors:
                index[name] = len(self._sensors)
                self._sensors.append(name)
                continue
            if free is None:
                unused = np.flatnonzero(~self._days.in_use(len(self._sensors))).tolist()
                free = sorted(set(unused) - {index.get(other) for other in present})
            if free:
                index[name] = free.pop()
                self._sensors[index[name]] = name
        return np.array([index.get(name, -1) for name in parcel.sensors], np.int64)[parcel.columns]

    def _evict(self) -> None:
        today = self._frontier.newest_s // DAY_S
        past = sorted(day for day in self._days.tables if day <= today)
        for day in self._days.tables.keys() - {*past[-self._settings.keep_days :], today + 1}:
            self._days.drop(day)

    def _commit(self, only_if_due: bool) -> bool:
        with self._writing:  # readings may go on coming in while the disk is slow
            with self._lock:
                if only_if_due and not (self._days.unsaved or self._records):
                    return True
                slots = {time_s: self._days.packed(time_s) for time_s in self._days.unsaved}
                self._days.unsaved.clear()
                self._summary.newest_s = self._frontier.newest_s
                own = {"summary": self._summary, "sensors": self._sensors}
                given = dict(self._records)
                records = given | {name: msgspec.json.encode(body) for name, body in own.items()}
            try:
                self._database.commit(slots, {k: v for k, v in records.items() if v != self._saved.get(k)})
            except OSError as error:
                with self._lock:
                    self._days.unsaved.update(slots)
                if not self.disk_problem:
                    log.error("readings cannot be written (%s); they are kept in memory", error)
                self.disk_problem = str(error)
                return False
            with self._lock:
                self._saved = {name: body for name, body in (self._saved | records).items() if body}
                self._records = {k: v for k, v in self._records.items() if k not in given or v != given[k]}
            self.disk_problem = None
            return True


def _sound(parcel: Parcel, receipt: Receipt) -> Flags:
    named = np.array(
        [0 < len(name) <= MAX_NAME and not _CONTROL.search(name) for name in parcel.sensors], bool
    )
    sound = np.ones(len(parcel.times), bool)
    checks: list[tuple[Fault, Flags, str]] = [
        (
            "bad_name",
            named[parcel.columns],
            f"needs a name of 1 to {MAX_NAME} characters, none a control code",
        ),
        ("bad_value", (parcel.values >= 0) & (parcel.values <= MAX_VALUE), "is not from 0 to 1e9"),
        (
            "bad_time",
            (parcel.times >= EARLIEST_S) & (parcel.times < LATEST_S),
            "has no real time. Set the clock",
        ),
    ]
    for fault, passed, problem in checks:
        _refuse(receipt, fault, parcel, sound & ~passed, problem)
        sound &= passed
    return sound


def _refuse(receipt: Receipt, fault: Fault, parcel: Parcel, which: Flags, problem: str) -> None:
    if which.any():
        first = int(which.argmax())
        sensor, time = parcel.sensors[parcel.columns[first]][:40], spell_time(parcel.times[first])
        receipt.refuse(fault, f"the reading of {sensor!r} at {time} {problem}", int(which.sum()))
