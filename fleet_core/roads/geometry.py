"""Distances and lines on the Earth. A point is (latitude, longitude) in degrees, on an array's last axis."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleet_core.arrays import Doubles, Indices

EARTH_RADIUS_M = 6_371_008.8
METRES_PER_DEGREE = EARTH_RADIUS_M * np.pi / 180


def great_circle_m(a: ArrayLike, b: ArrayLike) -> Doubles:
    """By the haversine formula. `a` and `b` broadcast."""
    start, end = np.radians(a), np.radians(b)
    half = np.sin((end - start) / 2) ** 2
    chord = half[..., 0] + np.cos(start[..., 0]) * np.cos(end[..., 0]) * half[..., 1]
    return np.asarray(2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(chord, 1))))


@dataclass(frozen=True)
class Projection:
    """Metres east and north of a centre. Within 30 km of it, up to 60 degrees of latitude, lengths are true to 1%."""

    lat: float
    lon: float

    @classmethod
    def around(cls, points: ArrayLike) -> "Projection":
        lat, lon = np.radians(np.reshape(points, (-1, 2))).T
        middle = np.arctan2(np.sin(lon).mean(), np.cos(lon).mean())  # right across the date line too
        return cls(float(np.degrees(lat.mean())), float(np.degrees(middle)))

    def to_metres(self, points: ArrayLike) -> Doubles:
        at = np.asarray(points, np.float64)
        east = _wrap(at[..., 1] - self.lon) * np.cos(np.radians(self.lat))
        return np.stack([east, at[..., 0] - self.lat], axis=-1) * METRES_PER_DEGREE

    def to_degrees(self, metres: ArrayLike) -> Doubles:
        at = np.asarray(metres, np.float64) / METRES_PER_DEGREE
        lon = _wrap(self.lon + at[..., 0] / np.cos(np.radians(self.lat)))
        return np.stack([self.lat + at[..., 1], lon], axis=-1)


def _wrap(lon: Doubles) -> Doubles:
    return np.asarray(lon - 360 * np.round(lon / 360))


def distances_along(line: Doubles) -> Doubles:
    """Metres from the start of a line (n, 2) to each of its points."""
    return np.concatenate([[0.0], np.cumsum(great_circle_m(line[:-1], line[1:]))])


def cut(line: Doubles, along: Doubles, start: float, end: float) -> Doubles:
    """The part of a line between two of the distances that `along` counts."""
    ends = np.stack([np.interp([start, end], along, line[:, axis]) for axis in (0, 1)], axis=-1)
    return np.concatenate([ends[:1], line[(along > start) & (along < end)], ends[1:]])


def offsets(counts: ArrayLike) -> Indices:
    """Where each run begins when runs of these lengths are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def spans(starts: Indices, counts: Indices) -> Indices:
    """range(start, start + count) for each pair, laid end to end."""
    first = offsets(counts)
    return np.asarray(np.repeat(starts - first[:-1], counts) + np.arange(first[-1]))
