"""Car speeds from the forecasts that agents publish, and from a table of usual speeds."""

import io
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from coordinator.trips.streets.search import WEEK_HOURS
from coordinator.trips.table import Table
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError
from fleet_core.roads.network import Roads
from fleet_core.roads.snapping import EdgeIndex
from fleet_core.roads.tags import KMH_PER_MPH

SENSOR_SNAP_M = 60.0
MOST_TURN_DEGREES = 60
SLOWEST_KMH, FASTEST_KMH = 3.0, 140.0
MOST_STEPS = 48
KMH_PER_UNIT = {"km/h": 1.0, "kmh": 1.0, "kph": 1.0, "mph": KMH_PER_MPH, "m/s": 3.6}
DAYS = {"": range(7), "weekday": range(5), "weekend": range(5, 7)}
DIRECTIONS = {"": (False, True), "forward": (True,), "backward": (False,)}


class SensorForecast(msgspec.Struct, frozen=True):
    """The part of an agent's message that the planner reads. Times are local, and begin their steps."""

    sensor: str
    last_time: datetime
    last_value: float | None
    stale: bool
    times: Annotated[list[datetime], msgspec.Meta(min_length=2, max_length=MOST_STEPS - 1)]
    forecast: Annotated[list[float | None], msgspec.Meta(max_length=MOST_STEPS - 1)]


class Bulletin(msgspec.Struct, frozen=True):
    format: Literal[1]
    quantity: str
    unit: str
    sensors: list[SensorForecast]


class Outlook(NamedTuple):
    begins: float  # Unix seconds
    step_s: float
    speeds_ms: Doubles


def outlook(one: SensorForecast, unit: str, zone: ZoneInfo, now: float) -> Outlook | None:
    """From its newest reading on. None for a sensor that has fallen silent."""
    first, second, last = (moment.replace(tzinfo=None) for moment in (*one.times[:2], one.last_time))
    if one.stale or (step_s := round((second - first).total_seconds())) < 1 or min(first, last).year < 1971:
        return None
    start, values = (last, [one.last_value]) if first - last == second - first else (first, [])
    readings = [
        start.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)
    ]  # if the hour comes twice
    speeds = np.array(values + one.forecast, np.float64) * KMH_PER_UNIT[unit]
    begins = min(readings, key=lambda moment: abs(moment - now))
    return Outlook(round(begins), step_s, np.clip(speeds, SLOWEST_KMH, FASTEST_KMH) / 3.6)


def read_bulletin(
    place: str, data: bytes, unit: str | None, zone: ZoneInfo, now: float
) -> dict[str, Outlook | None]:
    try:
        bulletin = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=Bulletin)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not an agent's forecasts ({error}). Give its /forecast address") from None
    if bulletin.quantity not in ("speed", ""):
        raise InputError(f"{place}: forecasts {bulletin.quantity[:20]}, not speed. Leave it out")
    if (unit := bulletin.unit.lower() or unit) not in KMH_PER_UNIT:
        raise InputError(f"{place}: its unit is not known. Set the agent's data.unit, or traffic.unit")
    return {one.sensor: outlook(one, unit, zone, now) for one in bulletin.sensors}


def forecast_arrays(outlooks: list[Outlook | None]) -> tuple[Doubles, Doubles, Doubles]:
    """The `forecast`, `begins` and `step_s` of `Speeds`."""
    speeds = np.full((len(outlooks), MOST_STEPS), np.nan)
    begins, step_s = np.zeros(len(outlooks)), np.ones(len(outlooks))
    for row, one in enumerate(outlooks):
        if one:
            begins[row], step_s[row], speeds[row, : len(one.speeds_ms)] = one
    return speeds, begins, step_s


def place_sensors(
    place: str, data: bytes, roads: Roads, reach_m: float
) -> tuple[list[str], Indices, list[str]]:
    """The sensors' names, the one that speaks for each edge (or -1), and warnings."""
    table, ids = Table.read(place, io.BytesIO(data), ("sensor", "lat", "lon")).keyed("sensor")
    table = table.only("sensor", "lat", "lon", "bearing", "name")
    bearings = table.numbers("bearing", 0, 360, np.nan)
    snaps = EdgeIndex(roads).snap(table.points("lat", "lon"), SENSOR_SNAP_M, most=16)
    sensor, nearest_m = np.full(len(roads.head), -1), np.full(len(roads.head), np.inf)
    lost = []
    for row, bearing in enumerate(bearings):
        found = [
            i
            for i in range(snaps.first[row], snaps.first[row + 1])
            if not _turn(bearing, _bearing(roads, snaps.edge[i], snaps.fraction[i])) > MOST_TURN_DEGREES
        ]
        lost += [row] * (not found)
        for i in found:
            edge = int(snaps.edge[i])
            if snaps.distance_m[i] < snaps.distance_m[found[0]] + 0.01 and (
                roads.way[edge] == roads.way[snaps.edge[found[0]]]
            ):
                for other, metres in _stretch(roads, edge, snaps.fraction[i], reach_m).items():
                    if metres < nearest_m[other]:
                        sensor[other], nearest_m[other] = row, metres
    if not lost and len(table):
        return list(ids), sensor, []
    where = table.where(lost[0]) if lost else place
    problem = f"{where}: no road for cars runs that way within {SENSOR_SNAP_M:g} m"
    if len(lost) == len(table):
        raise InputError(f"{problem}, of any sensor. Check lat, lon and bearing")
    return list(ids), sensor, [f"{problem}. {len(lost)} of {len(table)} sensors are left out"]


def _bearing(roads: Roads, edge: int, fraction: float) -> float:
    line = roads.projection.to_metres(roads.shape(edge, max(fraction - 0.1, 0), min(fraction + 0.1, 1)))
    return float(np.degrees(np.arctan2(*(line[-1] - line[0]))))


def _turn(before: float, after: float) -> float:
    return abs((after - before + 180) % 360 - 180)


def _stretch(roads: Roads, edge: int, fraction: float, reach_m: float) -> Mapping[int, float]:
    """The edges of the same street, straight on and straight back, each with its distance from the sensor."""
    found, (first_in, incoming) = {edge: 0.0}, roads.incoming
    for onward in (1, 0):
        here, metres = edge, abs(onward - fraction) * roads.length_m[edge]
        while metres < reach_m:
            if onward:
                joined = list(range(*roads.first_edge[roads.head[here] :][:2]))
            else:
                joined = incoming[slice(*first_in[roads.tail[here] :][:2])].tolist()
            turns = [
                (_turn(_bearing(roads, here, onward), _bearing(roads, one, 1 - onward)), one)
                for one in joined
                if (roads.name[one], roads.road_class[one]) == (roads.name[edge], roads.road_class[edge])
                and one not in found
            ]
            if not turns or min(turns)[0] > MOST_TURN_DEGREES:
                break
            here = min(turns)[1]
            found[here] = metres
            metres += roads.length_m[here]
    return found


def read_usual_speeds(place: str, data: bytes, roads: Roads) -> tuple[Indices, Doubles]:
    """The `usual_row` and `usual` of `Speeds`. A row that says more precisely where and when has the last word."""
    table = Table.read(place, io.BytesIO(data), ("way", "speed_kmh"))
    table = table.only("way", "speed_kmh", "direction", "days", "hour")
    table = table.rows(
        np.argsort(sum(table.given(name) * 1 for name in ("direction", "days", "hour")), stable=True)
    )
    ways, speeds = table.whole("way", -(2**53), np.inf), table.numbers("speed_kmh", 1, 200) / 3.6
    directions = table.parse(
        "direction", lambda one: DIRECTIONS[one.lower()], object, "Give forward or backward"
    )
    days = table.parse("days", lambda one: DAYS[one.lower()], object, "Give weekday or weekend")
    hours = table.whole("hour", 0, 23, -1)
    known = np.intersect1d(ways, roads.way)
    if not len(known):
        raise InputError(
            f"{place}: none of its ways is a road for cars on this map. Give OpenStreetMap way ids"
        )
    usual = np.full((len(known), 2, 7, 24), np.nan)
    for row, way in zip(
        np.flatnonzero(on_map := np.isin(ways, known)), np.searchsorted(known, ways[on_map]), strict=True
    ):
        when = slice(days[row].start, days[row].stop), hours[row] if hours[row] >= 0 else slice(None)
        for forward in directions[row]:
            usual[(way, int(forward), *when)] = speeds[row]
    by_hour = usual.reshape(-1, WEEK_HOURS)
    rows = np.where(np.isin(roads.way, known), 2 * np.searchsorted(known, roads.way) + roads.forward, -1)
    return np.where(np.isfinite(by_hour).any(axis=1)[rows], rows, -1), by_hour
