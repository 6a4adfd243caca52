"""Ways to blur a trace. A trace is (n, 2) degrees of latitude and longitude; a dropped point becomes NaN.

The noise is planar Laplace (Andrés et al. 2013, "Geo-indistinguishability").
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from edge_agent.intake.checkins.positions import points_km
from fleet_core.arrays import Doubles, Flags
from fleet_core.roads.geometry import EARTH_RADIUS_M, METRES_PER_DEGREE, great_circle_m

TELLING_KM = 0.1  # a point this near to one in the person's past is a place that they are known at
HALF_USE_M = 1000.0  # a point that is moved this far keeps half of its use

Uniform = Callable[[int], Doubles]
"""Draws that many numbers from 0 up to 1."""


def secret_uniform(count: int) -> Doubles:
    return (np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> np.uint64(11)) * 2.0**-53


@dataclass(frozen=True)
class Protection:
    name: str
    drops: bool = False  # the telling points
    cell_m: float = 0.0  # each point goes to the middle of its cell
    noise_m: float = 0.0  # the mean shift, which is 2 / epsilon

    def apply(self, trace: Doubles, telling: Flags, uniform: Uniform) -> Doubles:
        blurred = in_cells(trace, self.cell_m) if self.cell_m else trace.copy()
        if self.noise_m:
            blurred = _shifted(blurred, self.noise_m, uniform)
        blurred[telling & self.drops] = np.nan
        return blurred


PROTECTIONS = (
    Protection("none"),
    Protection("cells-250m", cell_m=250),
    Protection("cells-1km", cell_m=1000),
    Protection("cells-5km", cell_m=5000),
    Protection("cells-20km", cell_m=20_000),
    Protection("noise-200m", noise_m=200),
    Protection("noise-1km", noise_m=1000),
    Protection("noise-5km", noise_m=5000),
    Protection("noise-20km", noise_m=20_000),
    Protection("drop", drops=True),
    Protection("drop+noise-1km", drops=True, noise_m=1000),
    Protection("drop+noise-5km", drops=True, noise_m=5000),
)


def telling_points(trace: Doubles, past: Doubles) -> Flags:
    return np.asarray(KDTree(points_km(*past.T)).query(points_km(*trace.T))[0] <= TELLING_KM)


def utility(trace: Doubles, protected: Doubles) -> Doubles:
    """From 0 to 1: the mean use of the points. One in its place has 1, and a dropped one has 0."""
    return np.asarray(np.nan_to_num(1 / (1 + great_circle_m(trace, protected) / HALF_USE_M)).mean(axis=-1))


def in_cells(trace: Doubles, cell_m: float) -> Doubles:
    """The grid is the same for everyone, and nothing of the true position is left in the result."""
    height = cell_m / METRES_PER_DEGREE
    lat = ((np.floor(trace[:, 0] / height) + 0.5) * height).clip(-90, 90)
    width = 360 / np.ceil(360 * np.cos(np.radians(lat)) / height + 1e-9)
    return np.stack([lat, (np.floor((trace[:, 1] + 180) % 360 / width) + 0.5) * width - 180], axis=1)


def _shifted(trace: Doubles, mean_m: float, uniform: Uniform) -> Doubles:
    """All visits to one position get the same shift: fresh ones could be averaged away."""
    positions, which = np.unique(trace[:, 0] + 1j * trace[:, 1], return_inverse=True)
    first, second, turn = uniform(3 * len(positions)).reshape(3, -1)
    arc, bearing = -mean_m / 2 * np.log((1 - first) * (1 - second)) / EARTH_RADIUS_M, 2 * np.pi * turn
    start = np.radians(positions.real)
    sine = np.sin(start) * np.cos(arc) + np.cos(start) * np.sin(arc) * np.cos(bearing)
    east = np.arctan2(np.sin(bearing) * np.sin(arc) * np.cos(start), np.cos(arc) - np.sin(start) * sine)
    lon = (positions.imag + np.degrees(east) + 180) % 360 - 180
    return np.stack([np.degrees(np.arcsin(sine.clip(-1, 1))), lon], axis=1)[which]
