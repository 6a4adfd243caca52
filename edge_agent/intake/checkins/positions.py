"""Latitudes and longitudes: distances between them, and the mistakes that files make with them."""

import numpy as np

from edge_agent.intake.whereabouts import swapped_in
from fleet_core.arrays import Doubles
from fleet_core.roads.geometry import EARTH_RADIUS_M


def points_km(latitude: Doubles, longitude: Doubles) -> Doubles:
    """(n, 3). The length of a difference is the distance, to 0.1% up to 1,000 km, anywhere on Earth."""
    north, east = np.radians(latitude), np.radians(longitude)
    unit = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
    return np.asarray(unit * (EARTH_RADIUS_M / 1000), np.float64)


def mend_positions(latitude: Doubles, longitude: Doubles, notes: list[str]) -> tuple[Doubles, Doubles]:
    """Swaps back what is plainly swapped, in all rows or in a few. What is nowhere on Earth becomes NaN."""
    pairs = np.column_stack([latitude, longitude]).astype(np.float64)
    pairs[np.isnan(pairs).any(axis=1)] = np.nan
    if (null := (pairs == 0).all(axis=1)).any():
        notes.append(f"Positions at 0, 0 are taken for unknown: {null.sum():,}.")
        pairs[null] = np.nan
    if (swapped := swapped_in(pairs)).any():
        notes.append(f"Rows whose latitude and longitude are swapped back: {swapped.sum():,}.")
        pairs[swapped] = pairs[swapped, ::-1]
    if (off := (np.abs(pairs) > (90, 180)).any(axis=1)).any():
        notes.append(f"Positions that are not in degrees on the globe are taken for unknown: {off.sum():,}.")
        pairs[off] = np.nan
    return pairs[:, 0], pairs[:, 1]
