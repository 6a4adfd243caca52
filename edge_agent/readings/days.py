"""The readings in memory: a table for each day that has any, and which of its slots are not on disk yet."""

import numpy as np

from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Flags, Floats, Indices


class Days:
    def __init__(self, slot_s: int) -> None:
        self.slot_s = slot_s
        self.tables: dict[int, Floats] = {}  # (slots in a day, sensors so far), by days since 1970
        self.unsaved: set[int] = set()

    def load(self, time_s: int, packed: bytes) -> None:
        row = np.frombuffer(packed, "<f4")
        self.table(time_s // DAY_S, len(row))[time_s % DAY_S // self.slot_s, : len(row)] = row

    def packed(self, time_s: int) -> bytes | None:
        """A slot as it is stored, or None if it is empty."""
        if time_s // DAY_S not in self.tables:
            return None
        row = self.tables[time_s // DAY_S][time_s % DAY_S // self.slot_s]
        return None if np.isnan(row).all() else row.astype("<f4").tobytes()

    def put(self, times: Indices, columns: Indices, values: Floats) -> Floats:
        """Writes distinct cells, and returns what they held."""
        before = np.empty_like(values)
        for day in np.unique(times // DAY_S).tolist():
            own = times // DAY_S == day
            table = self.table(day, int(columns[own].max()) + 1)
            cells = times[own] % DAY_S // self.slot_s, columns[own]
            before[own], table[cells] = table[cells], values[own]
        self.unsaved.update(np.unique(times[before != values]).tolist())
        return before

    def drop(self, day: int) -> None:
        filled = np.flatnonzero(~np.isnan(self.tables.pop(day)).all(axis=1))
        self.unsaved.update((day * DAY_S + filled * self.slot_s).tolist())

    def in_use(self, sensors: int) -> Flags:
        used = np.zeros(sensors, bool)
        for table in self.tables.values():
            used[: table.shape[1]] |= ~np.isnan(table).all(axis=0)
        return used

    def table(self, day: int, width: int) -> Floats:
        """The day's table, made or widened if need be."""
        table = self.tables.get(day, np.empty((DAY_S // self.slot_s, 0), np.float32))
        if table.shape[1] < width:
            table = np.pad(table, ((0, 0), (0, width - table.shape[1])), constant_values=np.nan)
        self.tables[day] = table
        return table
