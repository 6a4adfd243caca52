"""Turns distances between sensors into weights."""

import numpy as np

from fleet_core.arrays import Doubles

LEAST_WEIGHT = 0.1  # below it sensors are unrelated, as in DCRNN (Li et al. 2018)
NEIGHBOURS = 8  # the kernel's width is the typical distance to the eighth nearest sensor


def closeness(distances: Doubles) -> Doubles:
    """A Gaussian kernel that does not depend on the unit. NaN is no link. Each sensor keeps its nearest."""
    distances = np.where(np.isnan(distances), np.inf, distances)
    np.fill_diagonal(distances, np.inf)
    nearest = np.sort(distances, axis=1)[:, :NEIGHBOURS]
    reach = np.where(np.isfinite(nearest), nearest, 0).max(axis=1)
    width = float(np.median(reach[reach > 0])) if reach.any() else 1.0
    weights = np.exp(-np.square(distances / width))
    weights[weights < LEAST_WEIGHT] = 0
    closest = np.isfinite(distances) & (distances == nearest[:, :1])
    closest |= closest.T & np.isfinite(distances)
    return np.where(closest, np.maximum(weights, LEAST_WEIGHT), weights)


def is_metric(matrix: Doubles) -> bool:
    """Whether no detour through one of the first sensors is shorter than the direct way."""
    return all((matrix <= 1.001 * (matrix[:, [k]] + matrix[k])).all() for k in range(min(len(matrix), 20)))
