"""Who sat with whom, as the sparse design matrix that the evidence is regressed on."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from fleet_core.arrays import Doubles, Indices


class Sitting(msgspec.Struct, frozen=True, array_like=True):
    """Some cohorts of one round. Devices go by number, so that a released one can start afresh."""

    round: int
    cohorts: list[list[int]]


@dataclass(frozen=True)
class Seats:
    """Several sittings, end to end."""

    devices: Indices  # (D,): their numbers, ascending
    device: Indices  # (seats,): a place in `devices`
    cohort: Indices  # (seats,)
    sitting: Indices  # (C,)
    size: Doubles  # (C,)

    @classmethod
    def of(cls, sittings: Sequence[Sitting]) -> "Seats":
        cohorts = [cohort for sitting in sittings for cohort in sitting.cohorts]
        size = np.array([len(cohort) for cohort in cohorts], np.int64)
        devices, device = np.unique([number for cohort in cohorts for number in cohort], return_inverse=True)
        sitting = np.repeat(np.arange(len(sittings)), [len(one.cohorts) for one in sittings])
        return cls(
            devices, device, np.repeat(np.arange(len(cohorts)), size), sitting, size.astype(np.float64)
        )

    def by_cohort(self, of_seats: Doubles) -> Doubles:
        return _totals(self.cohort, of_seats, len(self.size))

    def by_device(self, of_seats: Doubles) -> Doubles:
        return _totals(self.device, of_seats, len(self.devices))

    def by_sitting(self, of_cohorts: Doubles) -> Doubles:
        return _totals(self.sitting, of_cohorts, 0)

    def centred(self, of_cohorts: Doubles) -> Doubles:
        """Less what a cohort of that size has on average in its sitting."""
        each = self.by_sitting(of_cohorts) / self.by_sitting(self.size)
        return np.asarray(of_cohorts - self.size * each[self.sitting])


def _totals(places: Indices, values: Doubles, count: int) -> Doubles:
    return np.asarray(np.bincount(places, values, count), np.float64)
