"""One file from which a phone draws the whole city. Tiles would tell the server where someone looks."""

import gzip
from collections.abc import Sequence

import msgspec
import numpy as np

from coordinator.trips.atlas.scenery import DISTRICTS, Scenery
from coordinator.trips.atlas.strokes import Stroke
from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.polyline import encode
from coordinator.trips.records import Bounds
from fleet_core.roads.geometry import Projection, cut, distances_along
from fleet_core.roads.network import RESIDENTIAL, ROAD_CLASSES

LABEL_EVERY_M, SHORTEST_LABELLED_M = 1200.0, 150.0
RANKS = {"station": 1, "water": 2, "park": 3}


class Label(msgspec.Struct, frozen=True):
    name: str
    kind: str
    lat: float
    lon: float
    angle: int
    rank: int


class BaseMap(msgspec.Struct, frozen=True):
    format: int
    bounds: Bounds
    attribution: str
    roads: dict[str, list[str]]
    rail: list[str]
    rivers: list[str]
    water: list[list[str]]
    parks: list[list[str]]
    labels: list[Label]


def draw(
    streets: Sequence[Stroke], scenery: Scenery, feeds: Sequence[Feed], bounds: Bounds, attribution: str
) -> bytes:
    """As gzipped JSON."""
    roads: dict[str, list[str]] = {name: [] for name in ROAD_CLASSES}
    for street in streets:
        roads[ROAD_CLASSES[street.road_class]].append(encode(street.line))
    labels = [
        Label(
            one.name, one.kind, one.lat, one.lon, 0, RANKS.get(one.kind) or DISTRICTS.index(one.detail) // 3
        )
        for one in scenery.landmarks
        if one.kind != "place"
    ]
    labels += [
        label for one in sorted(streets, key=lambda one: -one.length_m) for label in _street_labels(one)
    ]
    basemap = BaseMap(
        1,
        bounds,
        attribution,
        roads,
        [encode(line) for line in scenery.rail] + _tracks(feeds),
        [encode(line) for line in scenery.rivers],
        [[encode(ring) for ring in area] for area in scenery.water],
        [[encode(ring) for ring in area] for area in scenery.parks],
        sorted(labels, key=lambda label: label.rank),
    )
    return gzip.compress(msgspec.json.encode(basemap), mtime=0)


def _tracks(feeds: Sequence[Feed]) -> list[str]:
    """Each rail line's longest shape. Extracts made for routing often leave the rails out."""
    lines = []
    for feed in feeds:
        for number, route in enumerate(feed.routes):
            shapes = feed.trips.shape[(feed.trips.route == number) & (feed.trips.shape >= 0)]
            if route.mode in ("rail", "subway", "tram") and len(shapes):
                shape = shapes[np.diff(feed.first_point)[shapes].argmax()]
                lines.append(encode(feed.points[feed.first_point[shape] : feed.first_point[shape + 1]]))
    return lines


def _street_labels(street: Stroke) -> list[Label]:
    if not street.name or street.road_class > RESIDENTIAL or street.length_m < SHORTEST_LABELLED_M:
        return []
    along, count = distances_along(street.line), int(street.length_m // LABEL_EVERY_M) + 1
    labels = []
    for middle in (np.arange(count) + 0.5) * along[-1] / count:
        start, end = cut(street.line, along, middle - 40, middle + 40)[[0, -1]]
        east, north = Projection(*start).to_metres(end)
        angle = round(float(np.degrees(np.arctan2(north, east)) + 90) % 180 - 90)  # never upside down
        lat, lon = ((start + end) / 2).round(5).tolist()
        labels.append(Label(street.name, "street", lat, lon, angle, max(street.road_class, 2)))
    return labels
