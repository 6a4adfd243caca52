"""Finds streets, stops and places by name, whatever the accents, the case or the order of the words."""

import bisect
import difflib
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from coordinator.trips.atlas.scenery import Scenery
from coordinator.trips.atlas.strokes import Stroke
from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.live.sources import fetch
from coordinator.trips.records import Place
from coordinator.trips.table import Table
from fleet_core.arrays import Doubles, Flags
from fleet_core.roads.geometry import great_circle_m

KINDS = ("district", "place", "street", "stop")  # the order among equal matches
SAME_M = {"district": 2000, "place": 300, "street": 3000, "stop": 400}  # namesakes within this are one
PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
)
MOST_WORDS, MOST_LINES = 8, 6


def words(text: str) -> list[str]:
    bare = "".join(one for one in unicodedata.normalize("NFKD", text) if not unicodedata.combining(one))
    return re.findall(r"[^\W_]+", bare.casefold().translate(PLAIN))


def read_places(path: str) -> list[Place]:
    table = Table.read(path, io.BytesIO(fetch(path)), ("lat", "lon"))
    names = [name or key for name, key in zip(table.text("name"), table.text("id"), strict=True)]
    if "" in names:
        table.refuse(names.index(""), "name", "Give each place one")
    points = table.points("lat", "lon").tolist()
    return [Place(name, lat, lon, "place") for name, (lat, lon) in zip(names, points, strict=True)]


def gather(streets: Sequence[Stroke], scenery: Scenery, feeds: Sequence[Feed], on_map: Flags) -> list[Place]:
    """`on_map` tells of each stop, through all feeds, whether it can be walked to."""
    found = [
        Place(one.name, one.lat, one.lon, "district" if one.kind == "district" else "place", one.detail)
        for one in scenery.landmarks
    ]
    for street in sorted(streets, key=lambda one: -one.length_m):
        lat, lon = street.line[len(street.line) // 2].round(6).tolist()
        found.append(Place(street.name, lat, lon, "street"))
    stops = [one for feed in feeds for one in _stops(feed)]
    found += [one for one, usable in zip(stops, on_map, strict=True) if usable and one.detail]
    kept: dict[tuple[str, str], list[Place]] = defaultdict(list)
    for one in found:
        namesakes = kept[one.kind, " ".join(words(one.name))]
        points = np.reshape([(other.lat, other.lon) for other in namesakes], (-1, 2))
        if one.name and not (
            namesakes and great_circle_m(points, (one.lat, one.lon)).min() < SAME_M[one.kind]
        ):
            namesakes.append(one)
    return _tell_apart([one for namesakes in kept.values() for one in namesakes])


def _stops(feed: Feed) -> Iterable[Place]:
    """Each with the lines that call there."""
    route = np.repeat(feed.trips.route, np.diff(feed.calls.first))
    lines = defaultdict(set)
    for pair in np.unique(feed.calls.stop.astype(np.int64) * len(feed.routes) + route).tolist():
        lines[pair // len(feed.routes)].add(feed.routes[pair % len(feed.routes)].name)
    for stop, (name, (lat, lon)) in enumerate(zip(feed.stops.names, feed.stops.points.tolist(), strict=True)):
        more = ", …" if len(lines[stop]) > MOST_LINES else ""
        yield Place(name, lat, lon, "stop", ", ".join(sorted(lines[stop])[:MOST_LINES]) + more)


def _tell_apart(places: list[Place]) -> list[Place]:
    """Gives each street the district, or else the stop, that is nearest."""
    marks = [one for one in places if one.kind == "district"] or [one for one in places if one.kind == "stop"]
    points = np.array([(one.lat, one.lon) for one in marks])

    def near(one: Place) -> str:
        return f"near {marks[great_circle_m(points, (one.lat, one.lon)).argmin()].name}"

    return [
        Place(*(p.name, p.lat, p.lon), p.kind, near(p)) if marks and p.kind == "street" else p for p in places
    ]


class Gazetteer:
    def __init__(self, places: Sequence[Place]) -> None:
        self._places, self._names = places, [words(place.name) for place in places]
        self._holders = defaultdict(list)
        for number, name in enumerate(self._names):
            for word in name:
                self._holders[word].append(number)
        self._words = sorted(self._holders)
        self._marks = [place for place in places if place.kind in ("place", "stop")]
        self._points = np.reshape([(place.lat, place.lon) for place in self._marks], (-1, 2))

    def search(self, text: str, limit: int) -> list[Place]:
        """Each word must begin one of the name's. Failing that, house numbers go, and slips are forgiven."""
        typed = words(text)[:MOST_WORDS]
        found = self._matching(typed, forgiving=False)
        found = found or self._matching([word for word in typed if not word.isdigit()], forgiving=True)

        def order(number: int) -> tuple[int, ...]:
            name, kind = self._names[number], KINDS.index(self._places[number].kind)
            return name != typed, -sum(word in name for word in typed), kind, len(name), number

        return [self._places[number] for number in sorted(found, key=order)[:limit]]

    def landmark(self, point: Doubles, radius_m: float) -> Place | None:
        metres = great_circle_m(self._points, point)
        return self._marks[metres.argmin()] if metres.min(initial=np.inf) <= radius_m else None

    def _matching(self, typed: list[str], forgiving: bool) -> set[int]:
        sets = []
        for word in typed:
            fits = self._beginning(word)
            if forgiving and not fits:
                fits = [one for one in self._words if word in one]  # compounds, and scripts without spaces
                fits = fits or difflib.get_close_matches(word, self._beginning(word[0])[:2000], cutoff=0.8)
            sets.append({number for one in fits for number in self._holders[one]})
        return set.intersection(*sets) if sets else set()

    def _beginning(self, prefix: str) -> list[str]:
        low, high = (bisect.bisect_left(self._words, one) for one in (prefix, prefix + "\U0010ffff"))
        return self._words[low:high]
