"""One request, checked: its two ends and its moment on the city's clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from coordinator.trips.records import Waypoint
from coordinator.trips.streets.router import Anchor
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError


@dataclass(frozen=True)
class Query:
    origin: Waypoint
    destination: Waypoint
    start: Anchor  # on the walking network
    end: Anchor
    depart: int  # Unix seconds
    zone: ZoneInfo

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(round(moment), self.zone)

    @property
    def monday(self) -> int:
        """When the local week began, had the clocks not changed since."""
        at = self.local(self.depart)
        return self.depart - ((at.weekday() * 24 + at.hour) * 60 + at.minute) * 60 - at.second


def position(place: Waypoint) -> Doubles:
    return np.array([place.lat, place.lon])


def departure(text: str | None, zone: ZoneInfo, now: float) -> int:
    """Local time unless it has an offset. A bare HH:MM is today's, and an hour that comes twice is the first."""
    if not text:
        return int(now)
    fix = "Write it as 2026-05-14T08:30, in the city's time"
    text = text.strip()
    try:
        if ":" not in text:
            raise ValueError
        if "-" in text[:5]:
            moment = datetime.fromisoformat(text)
        else:
            clock = time.fromisoformat(text.zfill(5))
            moment = datetime.combine(datetime.fromtimestamp(now, zone), clock)
        if not 1971 <= moment.year <= 2200:
            raise ValueError
    except ValueError:
        raise InputError(f"the departure {text[:40]!r} is not a date and time. {fix}") from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.astimezone(UTC).astimezone(zone).time() != moment.time():
            raise InputError(f"the clocks skip {moment:%H:%M on %Y-%m-%d} in {zone.key}. Choose a later time")
    return int(moment.timestamp())
