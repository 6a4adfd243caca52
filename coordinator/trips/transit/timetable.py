"""All feeds' vehicles around one day, on one clock, with any live changes applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from coordinator.trips.gtfs.calendar import day_start
from coordinator.trips.gtfs.calls import DAY_S
from coordinator.trips.gtfs.feed import Feed
from fleet_core.arrays import Indices, Ints
from fleet_core.roads.geometry import offsets

STOP, ARRIVE, DEPART, ALLOWS = range(4)


class Change(NamedTuple):
    """What GTFS-Realtime says of one of a feed's runs on one service day."""

    feed: int
    run: int
    day: date
    calls: Ints | None  # (n, 3) arrive, depart and allows, in place of its trip's; None if cancelled


class Timetable(NamedTuple):
    """One row a run, in order of start. A call's time plus its run's `shift` is Unix seconds."""

    calls: Ints  # (n, 4) STOP, ARRIVE, DEPART, ALLOWS
    first: Indices  # its calls are first:beyond
    beyond: Indices
    shift: Indices
    start: Indices
    end: Indices
    route: Indices  # numbered through all feeds
    feed: Indices
    trip: Indices  # in its feed


@dataclass(frozen=True, eq=False)
class Schedule:
    """The feeds laid end to end."""

    feeds: Sequence[Feed]
    first_stop: Indices
    first_route: Indices
    first_call: Indices
    calls: Ints

    @classmethod
    def of(cls, feeds: Sequence[Feed]) -> "Schedule":
        first_stop = offsets([len(feed.stops.ids) for feed in feeds])
        parts = [
            np.column_stack(
                [one.calls.stop + int(base), one.calls.arrive, one.calls.depart, one.calls.allows]
            )
            for one, base in zip(feeds, first_stop, strict=False)
        ]
        first_route = offsets([len(feed.routes) for feed in feeds])
        return cls(feeds, first_stop, first_route, offsets(list(map(len, parts))), np.concatenate(parts))

    def timetable(self, day: date, changes: Sequence[Change] = ()) -> Timetable:
        """Enough for any journey of up to a day that starts on `day`, whatever the feeds' time zones."""
        changed = [self.calls]
        count = len(self.calls)
        parts = []
        for number, feed in enumerate(self.feeds):
            longest_s = int(feed.calls.arrive.max() + feed.run_shift.max())
            for service_day in (day + timedelta(days) for days in range(-1 - longest_s // DAY_S, 3)):
                trip = feed.run_trip
                running = feed.calendar.running(service_day)[feed.trips.service[trip]]
                first, size = (
                    feed.calls.first[trip] + self.first_call[number],
                    np.diff(feed.calls.first)[trip],
                )
                for change in (one for one in changes if (one.feed, one.day) == (number, service_day)):
                    if change.calls is None:
                        running[change.run] = False
                        continue
                    stops = self.calls[first[change.run] :][: size[change.run], STOP]
                    changed.append(np.column_stack([stops, change.calls]))
                    first[change.run], count = count, count + len(stops)
                shift = feed.run_shift + day_start(service_day, feed.timezone)
                route = feed.trips.route[trip] + self.first_route[number]
                parts.append(
                    np.stack([first, first + size, shift, route, 0 * trip + number, trip])[:, running]
                )
        calls = np.concatenate(changed) if len(changed) > 1 else self.calls
        first, beyond, shift, route, feeds, trip = np.concatenate(parts, axis=1)
        start, end = calls[first, DEPART] + shift, calls[beyond - 1, ARRIVE] + shift
        order = np.argsort(start, kind="stable")
        return Timetable(
            calls, *(one[order] for one in (first, beyond, shift, start, end, route, feeds, trip))
        )
