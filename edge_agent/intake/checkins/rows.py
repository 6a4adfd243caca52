"""One file's rows, of check-ins or of places, in the same columns whatever its layout."""

import re
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_agent.intake import cells
from edge_agent.intake.benchmarks import load_array
from edge_agent.intake.checkins.columns import FOURSQUARE_TIME, UnknownLayoutError, find_column, name_columns
from edge_agent.intake.checkins.positions import mend_positions
from edge_agent.intake.checkins.records import TEST, TRAIN, VALIDATION, Clock
from edge_agent.intake.checkins.settings import CheckinData
from edge_agent.intake.checkins.times import read_times, read_week_times, time_columns, whole_numbers
from edge_agent.intake.files import Source
from edge_agent.intake.formats import format_of, read_table
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.stamps import Stamps
from edge_agent.intake.table import Table, listing
from fleet_core.errors import InputError

_PARTS = {"train": TRAIN, "tune": VALIDATION, "val": VALIDATION, "valid": VALIDATION, "test": TEST}
_PART_NAME = re.compile(r"(?i)(.*?)[_.-]?(?<![a-z])(train|tune|val|valid|test)(?:ing|ation)?")
_FOURSQUARE_LINE = re.compile(rb"(?:[^\t\n]*\t){7}" + FOURSQUARE_TIME.pattern.encode())
_MOST_MINUTES = 50 * 365 * 1440


@dataclass(frozen=True)
class Rows:
    """`frame` has place, latitude, longitude, category; of check-ins also person, count, trace, offset_s."""

    file: str
    layout: str
    frame: pd.DataFrame
    clock: Clock | None = None  # None for a list of places
    stamps: Stamps | None = None
    part: int | None = None  # of a published split
    collection: str = ""  # published sets reuse ids, so their files must not be merged
    notes: list[str] = field(default_factory=list)


def read_rows(source: Source, settings: CheckinData, places_only: bool = False) -> Rows:
    if format_of(source) == "arrays":
        return _from_array(source)
    spelling = settings.spelling
    if is_foursquare_text(source.data):
        source = replace(source, data=source.data.removeprefix(b"\xef\xbb\xbf"))
        encoding = "latin-1" if settings.encoding == "utf-8-sig" else settings.encoding
        spelling = msgspec.structs.replace(spelling, encoding=encoding, header=False)
    table, layout = name_columns(read_table(source, spelling))
    if places_only or layout == "places":
        return _places(table, settings)
    weekly = layout.startswith("MARC")
    person = table.find("label", "the layout") if weekly else find_column(table, "person", settings, False)
    columns = (
        [] if weekly else time_columns(table, msgspec.structs.replace(settings, time=_own(table, settings)))
    )
    if person is None and not columns:
        return _places(table, settings)
    if settings.time and not weekly:
        columns = time_columns(table, settings)
    person = person if weekly else find_column(table, "person", settings)
    return _checkins(table, layout, source.stem, person, columns, settings)


def is_foursquare_text(data: bytes) -> bool:
    return bool(_FOURSQUARE_LINE.match(data[:1000]))


def _own(table: Table, settings: CheckinData) -> tuple[str, ...]:
    """`data.time`, if the table has such columns. A file of places has not."""
    return settings.time if all(map(table.matches, settings.time)) else ()


def _checkins(
    table: Table, layout: str, stem: str, person: int | None, columns: list[int], settings: CheckinData
) -> Rows:
    notes: list[str] = []
    frame = _place_columns(table, find_column(table, "place", settings), settings, notes, insist=True)
    frame["person"] = stem if person is None else _ids(table, person)
    frame["count"], frame["trace"], frame["offset_s"] = 1, 0, 0.0
    if person is None:
        notes.append("No column names a person, so each file is one person's. If not, set data.person.")
    split = _PART_NAME.fullmatch(stem)
    clock: Clock
    if layout.startswith("MARC"):
        frame["trace"], seconds = read_week_times(table, settings)
        clock, stamps, collection = "weekly", Stamps.certain(seconds), split[1] if split else stem
    elif columns:
        stamps, frame["offset_s"] = read_times(table, columns, settings)
        city = re.search(r"(?i)TSMC2014_[a-z]{3}|gowalla(?=_total)|brightkite(?=_total)", stem)
        clock, collection = "calendar", city[0] if city else ""
    else:
        if (count := find_column(table, "count", settings)) is not None:
            frame["count"] = whole_numbers(table, count, range(1, 10**6), "a count", settings)
        clock, stamps, collection = "none", Stamps.certain(np.zeros(len(frame), np.int64)), ""
    # The table's other notes are about traffic.
    notes += [note for note in table.notes if "left out" in note]
    part = _PARTS[split[2].lower()] if split else None
    return Rows(table.place, layout, frame, clock, stamps, part, collection, notes)


def _places(table: Table, settings: CheckinData) -> Rows:
    column = find_column(table, "place", settings, insist=False)
    column = next(iter(table.matches("id") or table.matches("name")), None) if column is None else column
    if column is None or find_column(table, "latitude", settings, insist=False) is None:
        raise UnknownLayoutError(
            f"{table.place}: has the columns {listing(table.names)}. Check-ins need a place and a person or "
            "a time, and a list of places needs an id and a position. Name them, as in --set data.person=NAME"
        )
    notes: list[str] = []
    return Rows(table.place, "places", _place_columns(table, column, settings, notes, False), notes=notes)


def _place_columns(
    table: Table, place: int | None, settings: CheckinData, notes: list[str], insist: bool
) -> pd.DataFrame:
    north, east, kind = (
        find_column(table, r, settings, insist) for r in ("latitude", "longitude", "category")
    )
    if (north is None) != (east is None):
        absent = "latitude" if north is None else "longitude"
        raise InputError(f"{table.place}: no {absent} among {listing(table.names)}. Set data.{absent}")
    latitude = longitude = np.full(len(table.body), np.nan)
    if north is not None and east is not None:
        written = read_numbers(table, [north, east], settings.spelling)
        latitude, longitude = mend_positions(written[:, 0], written[:, 1], notes)
    if place is not None:
        ids = _ids(table, place)
    elif north is None:
        raise UnknownLayoutError(f"{table.place}: no place among {listing(table.names)}. Set data.place")
    else:
        notes.append("No column names a place, so positions within about 10 m are one. Or set data.place.")
        pairs = zip(latitude.tolist(), longitude.tolist(), strict=True)
        ids = np.where(np.isnan(latitude), "", [f"{a:.4f} {b:.4f}" for a, b in pairs]).astype(object)
    category = "" if kind is None else _ids(table, kind)
    return pd.DataFrame({"place": ids, "latitude": latitude, "longitude": longitude, "category": category})


def _ids(table: Table, column: int) -> NDArray[np.object_]:
    """Empty where the cell stands for nothing."""
    codes, labels = table.labels([column])
    blank = cells.BLANKS - {"na", "none"} | {"-999"}  # those two may be names
    return np.array(["" if label.lower() in blank else label for label in labels], object)[codes]


def _from_array(source: Source) -> Rows:
    """STAN's pair of arrays: (user, place, minute) in whole numbers, and (place, latitude, longitude)."""
    array = load_array(source)
    if array.ndim != 2 or array.shape[1] != 3:
        raise UnknownLayoutError(
            f"{source.place}: the array is {array.shape}. Save rows of (person, place, minute), "
            "or of (place, latitude, longitude)"
        )
    with np.errstate(invalid="ignore"):
        whole = (array % 1 == 0) & (array >= 0) & (array < 2**53)
    of_places = whole[:, 1:].mean() < 0.5
    sound = whole[:, 0] if of_places else whole.all(axis=1) & (array[:, 2] < _MOST_MINUTES)
    if not sound.all():
        row = int(sound.argmin())
        wanted = "a place's number and position" if of_places else "a person, a place and a minute from 0"
        raise InputError(f"{source.place}, row {row}: {array[row].tolist()} is not {wanted}. Mend the row")
    notes: list[str] = []
    first = array[:, 0].astype(np.int64).astype(str)
    if of_places:
        latitude, longitude = mend_positions(array[:, 1], array[:, 2], notes)
        frame = pd.DataFrame({"place": first, "latitude": latitude, "longitude": longitude, "category": ""})
        return Rows(source.place, "places", frame, collection=source.stem.removesuffix("_POI"), notes=notes)
    frame = pd.DataFrame({"person": first, "place": array[:, 1].astype(np.int64).astype(str)})
    frame = frame.assign(latitude=np.nan, longitude=np.nan, category="", count=1, trace=0, offset_s=0.0)
    stamps = Stamps.certain(array[:, 2].astype(np.int64) * 60)
    return Rows(source.place, "STAN arrays", frame, "relative", stamps, collection=source.stem)
