"""What an OpenStreetMap extract holds beside roads: water, parks, rails and named places."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import osmium

from fleet_core.arrays import Doubles
from fleet_core.roads.osm import opened

PLACE_KEYS = ("place", "amenity", "tourism", "leisure", "aeroway", "railway", "historic", "shop", "office")
DISTRICTS = ("city", "town", "borough", "suburb", "village", "quarter", "neighbourhood", "hamlet")
RAILS = ("rail", "subway", "light_rail", "tram", "monorail", "narrow_gauge", "funicular")
WATER = {("natural", "water"), ("natural", "bay"), ("waterway", "riverbank"), ("landuse", "reservoir")}
PARKS = {("leisure", kind) for kind in ("park", "garden", "nature_reserve", "golf_course")}
PARKS |= {("landuse", kind) for kind in ("forest", "recreation_ground", "cemetery")} | {("natural", "wood")}


@dataclass(frozen=True)
class Landmark:
    name: str
    kind: str  # district, park, water, station or place
    detail: str
    lat: float
    lon: float


@dataclass
class Scenery:
    water: list[list[Doubles]] = field(default_factory=list)  # each area's rings
    parks: list[list[Doubles]] = field(default_factory=list)
    rivers: list[Doubles] = field(default_factory=list)
    rail: list[Doubles] = field(default_factory=list)
    landmarks: list[Landmark] = field(default_factory=list)


def read_scenery(path: Path) -> Scenery:
    scenery = Scenery()
    keys = (*PLACE_KEYS, "natural", "waterway", "landuse")
    with opened(path) as file:
        for item in file.with_areas(osmium.filter.KeyFilter(*keys)).with_filter(
            osmium.filter.KeyFilter(*keys)
        ):
            tags = dict(item.tags)
            if item.is_node() and item.location.valid():
                _name(scenery, tags, np.array([[item.lat, item.lon]]))
            elif item.is_area():
                _add_area(scenery, item, tags)
            elif item.is_way() and len(line := _points(item.nodes)) > 1:
                if tags.get("railway") in RAILS and "service" not in tags:
                    scenery.rail.append(line)
                elif tags.get("waterway") in ("river", "canal") or tags.get("natural") == "coastline":
                    scenery.rivers.append(line)
    return scenery


def _points(nodes: Any) -> Doubles:
    return np.array([(node.lat, node.lon) for node in nodes if node.location.valid()])


def _add_area(scenery: Scenery, area: Any, tags: dict[str, str]) -> None:
    layer = scenery.water if WATER & tags.items() else scenery.parks if PARKS & tags.items() else []
    rings = [_points(ring) for outer in area.outer_rings() for ring in (outer, *area.inner_rings(outer))]
    if rings:
        layer.append(rings)
        _name(scenery, tags, max(rings, key=len))


def _name(scenery: Scenery, tags: dict[str, str], points: Doubles) -> None:
    detail = next((tags[key] for key in PLACE_KEYS if key in tags), "")
    if tags.get("place") in DISTRICTS:
        kind = "district"
    elif tags.get("railway") in ("station", "halt"):
        kind = "station"
    else:
        kind = "water" if WATER & tags.items() else "park" if PARKS & tags.items() else "place"
    if tags.get("name") and (kind != "place" or (detail and "railway" not in tags)):
        lat, lon = ((points.min(axis=0) + points.max(axis=0)) / 2).round(6).tolist()
        detail = "" if detail == "helipad" else detail.replace("_", " ")  # a pad bears its building's name
        scenery.landmarks.append(Landmark(tags["name"], kind, detail, lat, lon))
