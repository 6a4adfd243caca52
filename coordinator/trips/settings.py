"""The trip planner's settings: a file of their own, or the coordinator's `[trips]` table."""

import zoneinfo
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from fleet_core.settings import Settings

Money = Annotated[float, Meta(ge=0, le=1e9)]
Seconds = Annotated[int, Meta(ge=0, le=3600)]
Speed = Annotated[float, Meta(ge=1, le=50)]


class StreetSettings(Settings, frozen=True):
    walk_kmh: Speed = 4.8
    bike_kmh: Speed = 15.0
    longest_walk_km: Annotated[float, Meta(ge=0)] = 6.0  # for a whole trip
    longest_ride_km: Annotated[float, Meta(ge=0)] = 30.0
    junction_s: Seconds = 4  # that a car loses at each junction, off motorways
    parking_s: Seconds = 120
    snap_m: Annotated[float, Meta(ge=1, le=5000)] = 500.0  # a point further from any street is off the map


class TransitSettings(Settings, frozen=True):
    walk_m: Annotated[float, Meta(ge=0, le=5000)] = 1200.0  # to the first stop, and from the last
    transfer_m: Annotated[float, Meta(ge=0, le=2000)] = 400.0
    change_s: Seconds = 60  # between vehicles, beside the walk
    transfers: Annotated[int, Meta(ge=0, le=8)] = 3
    horizon_min: Annotated[int, Meta(ge=10, le=1440)] = 240  # by when a journey must have arrived
    options: Annotated[int, Meta(ge=1, le=8)] = 4


class CostSettings(Settings, frozen=True):
    """What is not set follows from `fare`, so that the defaults are of the right size in any currency."""

    currency: Annotated[str, Meta(pattern="^[A-Z]{3}$")] | None = None
    fare: Money | None = None  # of a ride that no feed prices
    car_per_km: Money | None = None
    parking: Money = 0.0
    congestion_per_km: Money | None = None
    delay_per_hour: Money | None = None  # the worth of an hour that other drivers lose


class BrokerSettings(Settings, frozen=True):
    """The broker to which agents publish their forecasts: the one in their own `[mqtt]` table."""

    PATH_KEYS: ClassVar[Mapping[str, str]] = {"password_file": ".+", "ca_file": ".+"}

    host: Annotated[str, Meta(min_length=1, max_length=253)] | None = None
    port: Annotated[int, Meta(ge=1, le=65_535)] = 1883
    prefix: Annotated[str, Meta(pattern="^[^#+]+$")] = "wayside"
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # turns TLS on


class TrafficSettings(Settings, frozen=True):
    PATH_KEYS: ClassVar[Mapping[str, str]] = {"sensors": ".+", "forecasts": ".+", "speeds": ".+"}

    sensors: str | None = None  # a table of the sensors that the owner publishes, and where they are
    forecasts: tuple[str, ...] = ()  # agents' /forecast addresses, or files with the same JSON
    mqtt: BrokerSettings = field(default_factory=BrokerSettings)
    unit: Literal["km/h", "mph"] | None = None  # of forecasts that do not state theirs
    reach_m: Annotated[float, Meta(ge=0, le=10_000)] = 500.0  # along its street, each way from a sensor
    speeds: str | None = None  # a table of usual speeds by OpenStreetMap way

    def __post_init__(self) -> None:
        if (self.forecasts or self.mqtt.host) and not self.sensors:
            raise ValueError("forecasts need traffic.sensors, a table with the columns sensor, lat and lon")
        if self.mqtt.host and not self.unit:
            raise ValueError("forecasts over MQTT do not state their unit. Set traffic.unit to km/h or mph")


class LimitSettings(Settings, frozen=True):
    calls_per_s: Annotated[float, Meta(gt=0)] = 10.0  # from one address
    plans_per_s: Annotated[float, Meta(gt=0)] = 30.0  # from everyone


class TripSettings(Settings, frozen=True):
    PATH_KEYS: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("osm", "gtfs", "places", "realtime", "headers"), ".+"
    )

    osm: str | None = None
    gtfs: tuple[str, ...] = ()
    places: str | None = None  # a table of more places to search for
    realtime: tuple[
        str, ...
    ] = ()  # GTFS-Realtime trip updates: files or addresses, each after FEED= if need be
    headers: str | None = None  # a TOML file: for each host, the headers that its addresses need
    poll_s: Annotated[float, Meta(ge=0.1)] = 30.0
    timezone: str | None = None  # by default the first feed's
    streets: StreetSettings = field(default_factory=StreetSettings)
    transit: TransitSettings = field(default_factory=TransitSettings)
    costs: CostSettings = field(default_factory=CostSettings)
    traffic: TrafficSettings = field(default_factory=TrafficSettings)
    limits: LimitSettings = field(default_factory=LimitSettings)

    def __post_init__(self) -> None:
        if self.timezone and self.timezone not in zoneinfo.available_timezones():
            raise ValueError(f"timezone is {self.timezone!r}. Give a name such as Europe/Berlin")
        if (self.traffic.sensors or self.traffic.speeds) and not (self.timezone or self.gtfs):
            raise ValueError("traffic is told in local time. Set timezone, as in Europe/Berlin")
        if self.realtime and not self.gtfs:
            raise ValueError("realtime updates a timetable. Set gtfs as well")
