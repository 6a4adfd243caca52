"""What the readers of check-ins and of GPS traces both work out from positions, given as (n, 2) degrees."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fleet_core.arrays import Doubles, Flags, Indices

_INHABITED = (-60, 79)  # latitudes
_NEAR_DEGREES, _FAR_DEGREES = 1.0, 4.0
_SAMPLED = 5000
_DISTRICTS = (
    ("south-west", "south", "south-east"),
    ("west", "centre", "east"),
    ("north-west", "north", "north-east"),
)


def on_earth(degrees: Doubles) -> Flags:
    """Receivers without a fix write 0, 0."""
    lat, lon = np.abs(degrees).T
    return np.asarray((lat <= 90) & (lon <= 180) & (lat + lon > 0))


def centre_of(degrees: Doubles) -> Doubles:
    return np.asarray(np.median(degrees[:: len(degrees) // _SAMPLED + 1], axis=0))


def swapped_in(degrees: Doubles) -> Flags:
    """All positions, if most are polar as written. Else those that only when turned are possible, or among the rest."""
    as_written, turned = on_earth(degrees), on_earth(degrees[:, ::-1])
    if not (possible := as_written | turned).any():
        return possible
    known = degrees[possible]
    habitable = ((known > _INHABITED[0]) & (known < _INHABITED[1])).mean(axis=0)
    if habitable[0] < 0.5 < habitable[1]:
        return possible & ~swapped_in(degrees[:, ::-1])
    centre, swapped = centre_of(known), turned & ~as_written
    far = np.flatnonzero(as_written & (np.abs(degrees[:, 0] - centre[0]) > _FAR_DEGREES))
    swapped[far] = np.abs(degrees[far, ::-1] - centre).max(axis=1) < _NEAR_DEGREES
    return swapped


def clock_offsets_s(utc_s: Indices | Doubles, longitude: Doubles | float, timezone: str | None) -> Doubles:
    """Of the local clock from UTC: by the zone, or else by the sun, to the hour."""
    if not timezone:
        return np.full(len(utc_s), 3600 * np.round(np.nan_to_num(longitude) / 15))
    seconds = utc_s.astype(np.int64)
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(timezone).tz_localize(None)
    return np.asarray(local.to_numpy("datetime64[s]").astype(np.int64) - seconds, np.float64)


def districts_by(centres: Mapping[str, Doubles]) -> dict[str, str]:
    """Nine districts of about as many people each, for the spread in a simulation's report."""
    districts: dict[str, str] = {}
    northwards = np.array(sorted(centres, key=lambda person: centres[person][0]), object)
    for band, names in zip(np.array_split(northwards, 3), _DISTRICTS, strict=True):
        eastwards = np.array(sorted(band, key=lambda person: centres[person][1]), object)
        for people, name in zip(np.array_split(eastwards, 3), names, strict=True):
            districts |= dict.fromkeys(people.tolist(), name)
    return districts
