"""Reads the positions and times in a JSON question."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from edge_agent.intake.traces.cleaning import YEARS_S
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError

MOST_POINTS = 20_000


def positions(points: object, key: str) -> Doubles:
    """(n, 2) from a list of {"lat", "lon"}. Bare pairs are refused, as half the world writes longitude first."""
    fault = InputError(
        f'give "{key}" as 2 to {MOST_POINTS:,} points in degrees, each {{"lat": 48.1, "lon": 11.5}}'
    )
    if not (isinstance(points, list) and 2 <= len(points) <= MOST_POINTS):
        raise fault
    try:
        degrees = np.array([(float(point["lat"]), float(point["lon"])) for point in points])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise fault from None
    if not (np.abs(degrees) <= (90, 180)).all():
        raise fault
    return degrees


def moment(value: object, key: str, timezone: str | None = None) -> tuple[float, float]:
    """Seconds since 1970, and the local clock's offset from them: NaN for a time in UTC with no zone to go by."""
    try:
        is_unix = isinstance(value, int | float)
        time = datetime.fromtimestamp(float(str(value)), ZoneInfo("UTC")) if is_unix else None
        time = time or datetime.fromisoformat(str(value))
        if time.tzinfo and timezone:
            time = time.astimezone(ZoneInfo(timezone))
        local_s = (time.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
    except (ValueError, OverflowError, OSError):
        time, local_s = None, np.nan
    if not (time and YEARS_S[0] < local_s < YEARS_S[1]):
        raise InputError(f'give "{key}" as in "2026-05-14T08:30:00", or in Unix seconds')
    offset = time.utcoffset()
    if offset is None:
        return local_s, 0.0
    return local_s - offset.total_seconds(), offset.total_seconds() if offset or timezone else np.nan
