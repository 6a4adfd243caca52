"""Where each device stands in one job."""

import math
from collections.abc import Iterable

from coordinator.rounds.cohorts import Volunteering
from coordinator.rounds.versions import Holding

LEAST_VOTERS = 2


class Roster:
    def __init__(self) -> None:
        self.holdings: dict[str, Holding] = {}  # of the devices that are in the job now
        self.declined: dict[str, str] = {}
        self.joining: set[str] = set()  # offered the job, and yet to answer
        self.bundled: set[str] = set()  # sent the artifact since it was last offered
        self.ready: set[str] = set()
        self.training: dict[str, int] = {}  # with the version that each trains from
        self.late: set[str] = set()  # still joining or training after a seating that waited for them
        self.pool: dict[str, Volunteering] = {}
        self.had_turn: set[str] = set()  # in this round
        self.expected_back: set[str] = set()  # in the job when the coordinator last stopped
        self._back_by = math.inf

    def forget(self, device: str) -> None:
        for table in (self.holdings, self.training, self.pool):
            table.pop(device, None)
        self.joining.discard(device)
        self.ready.discard(device)

    def has_update(self, device: str) -> bool:
        """Such a device is not called again, or it could sit twice in one round."""
        return device in self.training or device in self.pool

    def answered(self, device: str) -> None:
        for group in (self.joining, self.late, self.expected_back):
            group.discard(device)

    def expect(self, devices: Iterable[str]) -> None:
        self.expected_back = set(devices)

    def regrouping(self, now: float, patience_s: float) -> bool:
        """After a restart, the first devices to come back wait a while for the rest."""
        if self.expected_back and len(self.holdings) >= LEAST_VOTERS:
            self._back_by = min(self._back_by, now + patience_s)
            if now >= self._back_by:
                self.expected_back.clear()
        return bool(self.expected_back)

    @property
    def on_the_way(self) -> bool:
        """Whether some device is worth waiting for before the next seating."""
        return not (self.late.issuperset(self.training) and self.late.issuperset(self.joining))

    def take_pool(self) -> dict[str, Volunteering]:
        pool, self.pool = self.pool, {}
        self.late = self.training.keys() | self.joining
        self.had_turn.update(pool)
        return pool
