"""Latitudes and longitudes: distances between them, and the mistakes that files make with them."""

import numpy as np

from fleet_core.arrays import Doubles
from fleet_core.roads.geometry import EARTH_RADIUS_M

_INHABITED = (-60, 79)  # latitudes
_FAR_KM, _NEAR_KM = 1000, 150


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
    known = ~np.isnan(pairs[:, 0])
    if not known.any():
        return pairs[:, 0], pairs[:, 1]

    habitable = ((pairs[known] > _INHABITED[0]) & (pairs[known] < _INHABITED[1])).mean(axis=0)
    if habitable[0] < 0.5 and habitable[1] > 0.9:
        notes.append("Latitude and longitude are swapped back: as written, most are polar or off the globe.")
        pairs = pairs[:, ::-1].copy()
    centre = points_km(*np.median(pairs[known], axis=0))
    away_km, turned_km = (np.linalg.norm(points_km(*p.T) - centre, axis=1) for p in (pairs, pairs[:, ::-1]))
    swapped = (away_km > _FAR_KM) & (turned_km < _NEAR_KM)
    swapped |= (np.abs(pairs[:, 0]) > 90) & (np.abs(pairs[:, 0]) <= 180) & (np.abs(pairs[:, 1]) <= 90)
    if swapped.any():
        notes.append(f"Rows whose latitude and longitude are swapped back: {swapped.sum():,}.")
        pairs[swapped] = pairs[swapped, ::-1]
    if (off := (np.abs(pairs) > (90, 180)).any(axis=1)).any():
        notes.append(f"Positions that are not in degrees on the globe are taken for unknown: {off.sum():,}.")
        pairs[off] = np.nan
    return pairs[:, 0], pairs[:, 1]
