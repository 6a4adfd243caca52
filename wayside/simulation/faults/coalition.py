"""What hostile devices know together: one another's true updates, and which of them share a cohort."""

import threading
from collections import Counter

import numpy as np

from fleet_core.arrays import Floats
from wayside.simulation.faults.settings import Faults


class Coalition:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self._updates: dict[str, Floats] = {}
        self._cohorts: dict[str, int] = {}
        self._moments: tuple[Floats, Floats] | None = None
        self._lock = threading.Lock()  # updates come from the training thread

    def confide(self, name: str, update: Floats) -> None:
        with self._lock:
            self._updates[name], self._moments = update, None

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the members' newest updates. Alone, one guesses the latter."""
        with self._lock:
            if self._moments is None:
                rows = np.stack([self._updates[name] for name in sorted(self._updates)])
                self._moments = rows.mean(axis=0), rows.std(axis=0) if len(rows) > 1 else np.abs(rows[0])
            return self._moments

    def sit(self, name: str, cohort: int) -> None:
        self._cohorts[name] = cohort

    def beside(self, name: str) -> int:
        """How many members are in this one's cohort, itself included."""
        return Counter(self._cohorts.values())[self._cohorts[name]]
