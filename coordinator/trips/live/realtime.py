"""GTFS-Realtime trip updates: delays, cancellations and skipped stops."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from google.protobuf.message import DecodeError
from google.transit.gtfs_realtime_pb2 import FeedHeader, FeedMessage, TripDescriptor, TripUpdate

from coordinator.trips.gtfs.calendar import day_start
from coordinator.trips.gtfs.calls import DAY_S, clock_s
from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.transit.timetable import Change
from fleet_core.arrays import Indices, Ints
from fleet_core.errors import InputError

FRESH_S = 600  # a feed that has not been renewed for longer says nothing about the present
MOST_DELAY_S = DAY_S // 2
STOP_UPDATE = TripUpdate.StopTimeUpdate


@dataclass(frozen=True, eq=False)
class Updates:
    made: float  # Unix seconds
    changes: Sequence[Change]
    unmatched: int

    def hold(self, now: float, depart: float) -> bool:
        """While they are fresh; and for a departure at their own time, so that a saved feed can be replayed."""
        return min(abs(now - self.made), abs(depart - self.made)) <= FRESH_S


class UpdateReader:
    """For one source, which may speak of the feeds with these numbers."""

    def __init__(self, feeds: Sequence[Feed], numbers: Sequence[int]) -> None:
        self._feeds = feeds
        self._runs: dict[str, list[tuple[int, int]]] = {}
        for number in numbers:
            for run, trip in enumerate(feeds[number].run_trip.tolist()):
                self._runs.setdefault(feeds[number].trips.ids[trip], []).append((number, run))

    def read(self, place: str, data: bytes, now: float) -> Updates:
        try:
            message = FeedMessage.FromString(data)
            if not message.header.IsInitialized():
                raise DecodeError
        except DecodeError:
            raise InputError(f"{place}: not GTFS-Realtime. Give the trip updates, in protobuf form") from None
        if message.header.incrementality != FeedHeader.FULL_DATASET:
            raise InputError(f"{place}: holds only differences. Give a feed with the full data set")
        made = message.header.timestamp or now
        if made > now + DAY_S * 365 * 100:
            raise InputError(f"{place}: its timestamp is not in seconds. Tell the feed's publisher")
        found = [
            self._change(one.trip_update, made)
            for one in message.entity
            if one.HasField("trip_update") and not one.is_deleted
        ]
        changes = {change[:3]: change for change in found if change}
        return Updates(made, list(changes.values()), found.count(None))

    def _change(self, update: Any, made: float) -> Change | None:
        relation = TripDescriptor.ScheduleRelationship.Name(update.trip.schedule_relationship)
        runs = self._runs.get(update.trip.trip_id, [])
        if len({number for number, _ in runs}) != 1 or relation in ("ADDED", "NEW", "DUPLICATED"):
            return None
        number, feed = runs[0][0], self._feeds[runs[0][0]]
        try:
            run, day = _which_run(feed, np.array([run for _, run in runs]), update.trip, made)
            if relation in ("CANCELED", "DELETED"):
                return Change(number, run, day, None)
            shift = day_start(day, feed.timezone) + int(feed.run_shift[run])
            return Change(number, run, day, _calls(feed, int(feed.run_trip[run]), update, shift))
        except (ValueError, TypeError, OverflowError):  # one unusable update holds up no other
            return None


def _which_run(feed: Feed, runs: Indices, trip: Any, made: float) -> tuple[int, date]:
    """Without a date, the service day on which the run is nearest to when the feed was made."""
    number = feed.run_trip[runs[0]]
    first, last = feed.calls.first[number], feed.calls.first[number + 1] - 1
    if len(runs) > 1:
        gaps = np.abs(feed.calls.depart[first] + feed.run_shift[runs] - clock_s(trip.start_time or "none"))
        runs = runs[[gaps.argmin()]]
    if trip.start_date:
        return int(runs[0]), date.fromisoformat(trip.start_date)
    middle = int(feed.calls.depart[first] + feed.calls.arrive[last]) // 2 + feed.run_shift[runs[0]]
    today = datetime.fromtimestamp(made, ZoneInfo(feed.timezone)).date()
    days = [today + timedelta(days) for days in (-1, 0, 1)]
    return int(runs[0]), min(days, key=lambda day: abs(day_start(day, feed.timezone) + middle - made))


def _calls(feed: Feed, trip: int, update: Any, shift: int) -> Ints:
    """A delay holds for the stops that follow, until another is given."""
    rows = slice(*feed.calls.first[trip : trip + 2])
    planned = np.column_stack([feed.calls.arrive[rows], feed.calls.depart[rows]]).ravel().astype(np.int64)
    allows, delays = feed.calls.allows[rows].copy(), np.full(len(planned), update.delay)
    sequences, stops = (
        feed.calls.sequence[rows].tolist(),
        [feed.stops.ids[one] for one in feed.calls.stop[rows]],
    )
    call, known_from = -1, None
    for one in update.stop_time_update:
        by_number = one.HasField("stop_sequence") and one.stop_sequence in sequences
        if not by_number and one.stop_id not in stops[call + 1 :]:
            continue
        call = sequences.index(one.stop_sequence) if by_number else stops.index(one.stop_id, call + 1)
        if one.schedule_relationship == STOP_UPDATE.SKIPPED:
            allows[call] = 0
        elif one.schedule_relationship == STOP_UPDATE.NO_DATA:
            delays[2 * call :] = 0
        else:
            for slot, event in enumerate((one.arrival, one.departure), 2 * call):
                if event.time or event.HasField("delay"):
                    delay = event.time - shift - int(planned[slot]) if event.time else event.delay
                    if abs(delay) > MOST_DELAY_S:
                        raise ValueError("not this run's time")
                    delays[slot if one.HasField("arrival") else 2 * call :] = delay
                    known_from = slot if known_from is None else known_from
    if abs(update.delay) > MOST_DELAY_S:
        raise ValueError("not this run's time")
    times, start = planned + delays, known_from or 0
    times[start:] = np.maximum.accumulate(times[start:])
    times[:start] = np.minimum(np.maximum.accumulate(times[:start]), times[start])  # it may be early
    return np.column_stack([times.reshape(-1, 2), allows]).astype(np.int32)
