"""Reduces a round's sums to the few numbers a cohort that tell which way it pulled, in units of the clip."""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.aggregation.sums import CohortSum
from coordinator.trust.seats import Sitting
from fleet_core.arrays import Doubles, Flags, Floats

AXES = 4
COHORTS_PER_AXIS = 4  # with fewer, some axis would fit any set of devices
LEAST_COHORTS = 3  # of two, neither is the odd one out
DIVIDED = 0.5  # a device's variance along one axis, in clips squared; honest fleets stay near 0.2
EXACT_UP_TO = 200  # cohorts; beyond that the axes come from a randomized range finder (Halko et al. 2011)


class Bearings(Sitting, frozen=True):
    data: bytes

    @classmethod
    def of(cls, round_: int, cohorts: list[list[int]], totals: Floats, trusted: Flags) -> "Bearings":
        axes, scatter = _axes_of(totals, np.array([len(cohort) for cohort in cohorts], np.float32))
        return cls(
            round_,
            cohorts,
            np.column_stack([drag_of(totals, trusted), scatter, axes]).astype("<f4").tobytes(),
        )

    @property
    def table(self) -> Floats:
        """(C, 2 + AXES): each sum's drag, its squared length off the axes, and its place on each axis."""
        return np.frombuffer(self.data, "<f4").reshape(-1, 2 + AXES)

    @property
    def has_axes(self) -> bool:
        return len(self.cohorts) > COHORTS_PER_AXIS

    def divided(self, among: Flags) -> bool:
        """Whether these cohorts lie further apart on the first axis than honest ones do."""
        seats = sum(len(cohort) for cohort, chosen in zip(self.cohorts, among, strict=True) if chosen)
        return among.sum() > COHORTS_PER_AXIS and bool(
            self.table[among, 2].var() * among.sum() > DIVIDED * seats
        )


def legible(sums: Sequence[CohortSum]) -> bool:
    """Whether privacy noise leaves an offset of one clip standing out."""
    noise = max(one.noise * len(one.survivors) for one in sums)
    return noise**2 * math.sqrt(len(sums) / sums[0].mean.size) < 0.5


def totals_of(sums: Sequence[CohortSum]) -> Floats:
    return np.stack([one.mean * np.float32(len(one.survivors)) for one in sums])


def drag_of(totals: Floats, trusted: Flags) -> Doubles:
    """Each row's length against the total of the trusted rows other than itself."""
    fleet = trusted.astype(np.float32) @ totals
    along, own = totals @ fleet, trusted * np.einsum("ij,ij->i", totals, totals)
    others = np.sqrt(np.maximum(fleet @ fleet - 2 * trusted * along + own, 1e-6))
    return np.asarray((own - along) / others, np.float64)


def _axes_of(totals: Floats, sizes: Floats) -> tuple[Doubles, Doubles]:
    """Principal components, less what the members' own scatter would give any axis; and that scatter."""
    axes = np.zeros((len(totals), AXES))
    if len(totals) <= COHORTS_PER_AXIS:
        return axes, np.zeros(len(totals))
    count = min(len(totals) // COHORTS_PER_AXIS, AXES)
    rows = totals - np.outer(sizes, totals.sum(axis=0) / sizes.sum())
    basis = np.eye(len(rows), dtype=np.float32) if len(rows) <= EXACT_UP_TO else _leading_range(rows)
    reduced = basis.T @ rows
    values, vectors = np.linalg.eigh(reduced @ reduced.T)
    values, vectors = values[::-1][:count], basis @ vectors[:, ::-1][:, :count]
    left = np.maximum(np.einsum("ij,ij->i", rows, rows) - vectors**2 @ values, 0)
    axes[:, :count] = vectors * np.sqrt(np.maximum(values - left.sum() / (len(rows) - 1 - count), 0))
    # A row that shaped an axis lost some of its own scatter to it.
    return axes, left / np.maximum(1 - 1 / len(rows) - (vectors**2).sum(axis=1), 0.1)


def _leading_range(rows: Floats) -> Floats:
    basis = np.random.default_rng(0).standard_normal((len(rows), 4 * AXES), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(rows @ (basis.T @ rows).T).Q.astype(np.float32)
    return basis
