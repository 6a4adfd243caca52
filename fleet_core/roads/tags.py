"""What OpenStreetMap's tags say about a way: its class, its speed, and who may travel it in each direction."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fleet_core.roads.network import EVERY_MODE, ROAD_CLASSES, Mode

WALK, BIKE, CAR, ALL = Mode.WALK.value, Mode.BIKE.value, Mode.CAR.value, EVERY_MODE.value

# highway=: its class, who may use it unless tagged otherwise, and a car's speed where no limit is tagged
HIGHWAYS = {
    "motorway": ("motorway", CAR, 100),
    "motorway_link": ("motorway", CAR, 55),
    "trunk": ("trunk", ALL, 70),
    "trunk_link": ("trunk", ALL, 45),
    "primary": ("primary", ALL, 55),
    "primary_link": ("primary", ALL, 40),
    "secondary": ("secondary", ALL, 50),
    "secondary_link": ("secondary", ALL, 35),
    "tertiary": ("tertiary", ALL, 40),
    "tertiary_link": ("tertiary", ALL, 30),
    "unclassified": ("residential", ALL, 35),
    "residential": ("residential", ALL, 30),
    "road": ("residential", ALL, 30),
    "living_street": ("residential", ALL, 10),
    "service": ("service", ALL, 15),
    "busway": ("service", 0, 30),
    "track": ("track", WALK | BIKE, 15),
    "cycleway": ("cycleway", WALK | BIKE, 10),
    "path": ("footway", WALK | BIKE, 10),
    "footway": ("footway", WALK, 10),
    "pedestrian": ("footway", WALK, 10),
    "platform": ("footway", WALK, 10),
    "corridor": ("footway", WALK, 10),
    "bridleway": ("footway", WALK, 10),
    "steps": ("steps", WALK, 5),
}
# For each mode, the most specific key first
ACCESS_KEYS = {
    WALK: ("foot", "access"),
    BIKE: ("bicycle", "vehicle", "access"),
    CAR: ("motorcar", "motor_vehicle", "vehicle", "access"),
}
OPEN = {"yes", "designated", "permissive", "official", "destination", "customers"}
CLOSED = {"no", "private", "agricultural", "forestry", "delivery", "military", "emergency", "permit"}
CLOSED |= {"bus", "psv", "dismount", "use_sidepath"}
STOPS_CARS = {"bollard", "block", "cycle_barrier", "jersey_barrier", "bus_trap", "planter", "chain"}
STOPS_BIKES = {"stile", "turnstile", "kissing_gate", "full-height_turnstile"}
DIRECTIONS = {"yes": 1, "true": 1, "1": 1, "-1": -1, "reverse": -1, "no": 0, "false": 0, "0": 0}
KMH_PER_MPH = 1.609344


class Rules(NamedTuple):
    road_class: int
    speed_kmh: float
    forward: int  # Mode bits
    backward: int


def way_rules(tags: Mapping[str, str]) -> Rules | None:
    """None if nobody may travel it."""
    if tags.get("highway") not in HIGHWAYS:
        return None
    road_class, usual, speed_kmh = HIGHWAYS[tags["highway"]]
    if tags.get("motorroad") == "yes":
        usual &= CAR
    if tags.get("oneway") == "reversible":  # its direction changes by the hour
        usual &= WALK
    forward = backward = allowed = _allowed(tags, usual)
    for mode, direction in _directions(tags).items():
        backward &= ~mode if direction > 0 else ALL
        forward &= ~mode if direction < 0 else ALL
    speed = _speed_kmh(tags.get("maxspeed", "")) or speed_kmh
    return Rules(ROAD_CLASSES.index(road_class), speed, forward, backward) if allowed else None


def barrier_modes(tags: Mapping[str, str]) -> int:
    """Who may pass a node with a barrier."""
    kind = tags.get("barrier")
    return _allowed(tags, WALK if kind in STOPS_BIKES else WALK | BIKE if kind in STOPS_CARS else ALL)


def _allowed(tags: Mapping[str, str], usual: int) -> int:
    modes = 0
    for mode, keys in ACCESS_KEYS.items():
        verdict = usual & mode
        for key in keys:
            values = {value.strip() for value in tags.get(key, "").split(";")}
            if values & OPEN:  # access=yes does not open a footway to cars, nor a motorway to walkers
                verdict = verdict if key == "access" else mode
                break
            if values & CLOSED:
                verdict = 0
                break
        modes |= verdict
    return modes


def _directions(tags: Mapping[str, str]) -> dict[int, int]:
    """For each mode 1 if only forward, -1 if only backward, and else 0."""
    implied = tags.get("junction") in ("roundabout", "circular") or tags["highway"] == "motorway"
    vehicles = DIRECTIONS.get(tags.get("oneway", ""), int(implied))
    lanes = (tags.get(key, "") for key in ("cycleway", "cycleway:left", "cycleway:right"))
    contraflow = any(lane.startswith("opposite") for lane in lanes)
    return {
        CAR: vehicles,
        BIKE: DIRECTIONS.get(tags.get("oneway:bicycle", ""), 0 if contraflow else vehicles),
        WALK: DIRECTIONS.get(tags.get("oneway:foot", ""), 0),
    }


def _speed_kmh(text: str) -> float | None:
    match = re.match(r"\s*(\d{1,3}(?:\.\d+)?)\s*(mph)?", text)
    speed = float(match[1]) * (KMH_PER_MPH if match[2] else 1) if match else 0
    return speed if 3 <= speed <= 160 else None
