"""All that is worked out from the map and the feeds before the first request, and its cache on disk."""

import contextlib
import hashlib
import io
import logging
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

import fleet_core.roads
from coordinator.trips.atlas import basemap, places
from coordinator.trips.atlas.scenery import read_scenery
from coordinator.trips.atlas.strokes import strokes
from coordinator.trips.gtfs.archive import feed_files
from coordinator.trips.gtfs.feed import Feed, read_feed
from coordinator.trips.records import Bounds, Place
from coordinator.trips.settings import TripSettings
from coordinator.trips.transit.footpaths import Footpaths, join_stops
from fleet_core.cache import cache_folder
from fleet_core.errors import InputError
from fleet_core.roads.network import Mode, Roads
from fleet_core.roads.osm import read_roads
from fleet_core.storage import write_durably

MAGIC = b"wayside city 1\n"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class City:
    footpaths: Footpaths
    bike: Roads
    car: Roads
    feeds: list[Feed]
    places: list[Place]
    bounds: Bounds
    attribution: str
    basemap: bytes  # gzipped JSON


def prepare_city(osm: Path, gtfs: list[Path], transfer_m: float) -> City:
    feeds = [read_feed(path) for path in gtfs]
    roads, scenery = read_roads(osm), read_scenery(osm)
    walk, bike, car = (roads.for_mode(mode) for mode in (Mode.WALK, Mode.BIKE, Mode.CAR))
    no_bans = np.empty((0, 2), np.int64)
    walk, bike = (replace(one, banned_turns=no_bans).largest_part() for one in (walk, bike))
    if not len(walk.head):
        raise InputError(f"{osm}: holds no streets to walk on. Give an extract with all highway ways")
    stops = np.concatenate([np.empty((0, 2)), *(feed.stops.points for feed in feeds)])
    footpaths = join_stops(walk, stops, transfer_m)
    on_map = footpaths.junction >= 0
    for path, feed, reached in zip(
        gtfs, feeds, np.split(on_map, np.cumsum([len(f.stops.ids) for f in feeds])), strict=False
    ):
        if not reached.any():
            lat, lon = feed.stops.points[0]
            raise InputError(
                f"{path}: none of its stops is on the map of {osm} (the first is at {lat:.3f}, {lon:.3f}). "
                "Give a map and feeds of the same place"
            )
    (south, west), (north, east) = walk.junctions.min(axis=0).tolist(), walk.junctions.max(axis=0).tolist()
    bounds = south, west, north, east
    attribution = "; ".join(["© OpenStreetMap contributors", *(feed.agencies for feed in feeds)])
    streets = strokes(roads)
    named = places.gather(streets, scenery, feeds, on_map)
    drawing = basemap.draw(streets, scenery, feeds, bounds, attribution)
    return City(footpaths, bike, car.largest_part(), feeds, named, bounds, attribution, drawing)


def load_city(settings: TripSettings) -> City:
    """From the cache, if the files and this code are as they were. A cache that fails only costs time."""
    if not settings.osm:
        raise InputError("no map was given. Give an OpenStreetMap extract with --osm, or set osm")
    osm, gtfs = Path(settings.osm), [Path(one) for one in settings.gtfs]
    folder = cache_folder("cities")
    name = hashlib.sha256(os.fsencode("\0".join(str(path.resolve()) for path in (osm, *gtfs))))
    path, header = folder / name.hexdigest()[:32], MAGIC + _digest(osm, gtfs, settings.transit.transfer_m)
    with contextlib.suppress(OSError, ValueError, zlib.error):
        if (stored := path.read_bytes()).startswith(header):
            body = zlib.decompress(stored[len(header) :])
            return msgspec.msgpack.decode(body, type=City, dec_hook=lambda _, data: np.load(io.BytesIO(data)))
    log.info("preparing the map and the timetables, once")
    city = prepare_city(osm, gtfs, settings.transit.transfer_m)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        write_durably(path, header + zlib.compress(msgspec.msgpack.encode(city, enc_hook=_pack), 1))
    return city


def _pack(array: np.ndarray) -> bytes:
    np.save(packed := io.BytesIO(), array, allow_pickle=False)
    return packed.getvalue()


def _digest(osm: Path, gtfs: list[Path], transfer_m: float) -> bytes:
    code = [
        one
        for package in (__file__, fleet_core.roads.__file__)
        for one in sorted(Path(package).parent.rglob("*.py"))
    ]
    digest = hashlib.sha256(repr(transfer_m).encode())
    for path in (*code, osm, *(one for feed in gtfs for one in feed_files(feed))):
        try:
            with path.open("rb") as file:
                digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path") from None
    return digest.digest()
