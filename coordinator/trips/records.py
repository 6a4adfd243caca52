"""What the planner is asked, and what it answers. Lines are encoded polylines."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

TravelMode = Literal["walk", "bike", "car", "transit"]
TRAVEL_MODES: tuple[TravelMode, ...] = ("walk", "bike", "car", "transit")
Bounds = tuple[float, float, float, float]  # south, west, north, east


class Point(Struct, frozen=True):
    lat: Annotated[float, Meta(ge=-90, le=90)]
    lon: Annotated[float, Meta(ge=-180, le=180)]


class PlanRequest(Struct, frozen=True, forbid_unknown_fields=True):
    origin: Point
    destination: Point
    depart: Annotated[str, Meta(max_length=40)] | None = None
    modes: Annotated[tuple[TravelMode, ...], Meta(min_length=1)] = TRAVEL_MODES


class SearchRequest(Struct, frozen=True, forbid_unknown_fields=True):
    text: Annotated[str, Meta(max_length=200)]
    limit: Annotated[int, Meta(ge=1, le=50)] = 8


class Waypoint(Struct, frozen=True):
    name: str
    lat: float
    lon: float


class Place(Waypoint, frozen=True):
    kind: Literal["district", "place", "stop", "street"]
    detail: str = ""


class Street(Struct, frozen=True):
    name: str
    distance_m: int


class Line(Struct, frozen=True):
    name: str
    long_name: str
    color: str | None
    agency: str
    headsign: str


class Leg(Struct, frozen=True):
    mode: str
    depart: datetime
    arrive: datetime
    distance_m: int
    origin: Waypoint
    destination: Waypoint
    line: str
    streets: list[Street] = []
    route: Line | None = None
    stops: list[Waypoint] = []  # those between
    delay_s: int | None = None  # at boarding, if the vehicle is tracked


class Option(Struct, frozen=True, kw_only=True):
    mode: TravelMode
    summary: str
    depart: datetime
    arrive: datetime
    duration_s: int
    start_wait_s: int = 0
    wait_s: int = 0
    headway_s: int = 0
    in_vehicle_s: int = 0
    walk_s: int
    walk_m: int
    distance_m: int
    transfers: int = 0
    cost: float = 0.0
    congestion_cost: float = 0.0
    cost_fares: float = 0.0  # the same two in single fares, so that one ranking suits every currency
    congestion_fares: float = 0.0
    live: bool = False
    legs: list[Leg]


class Plan(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    depart: datetime
    currency: str
    notes: list[str]
    options: list[Option]


class Info(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    bounds: Bounds
    timezone: str
    currency: str
    first_day: date | None
    last_day: date | None
    now: datetime
    default_depart: datetime
    attribution: str
    traffic: bool
    realtime: bool
