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
EXACT_UP_TO = 200  # cohorts; beyond that the axes come from a randomized range finder (Halko et al. 2011)


class Bearings(Sitting, frozen=True):
    drag: bytes  # (C,) float32: how far each sum points against the other cohorts' total
    axes: bytes  # (C, AXES) float32: its place on the axes along which the sums differ most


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


def axes_of(totals: Floats, sizes: Floats) -> Doubles:
    """Principal components, less the part of each that the members' own scatter would give any axis."""
    count = min(len(totals) // COHORTS_PER_AXIS, AXES) if len(totals) > COHORTS_PER_AXIS else 0
    axes = np.zeros((len(totals), AXES))
    if not count:
        return axes
    rows = totals - np.outer(sizes, totals.sum(axis=0) / sizes.sum())
    basis = np.eye(len(rows), dtype=np.float32) if len(rows) <= EXACT_UP_TO else _leading_range(rows)
    reduced = basis.T @ rows
    values, vectors = np.linalg.eigh(reduced @ reduced.T)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    scatter = (float(np.einsum("ij,ij->i", rows, rows).sum()) - values.sum()) / (len(rows) - 1 - count)
    axes[:, :count] = basis @ vectors * np.sqrt(np.maximum(values - scatter, 0))
    return axes


def _leading_range(rows: Floats) -> Floats:
    basis = np.random.default_rng(0).standard_normal((len(rows), 4 * AXES), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(rows @ (basis.T @ rows).T).Q.astype(np.float32)
    return basis
