"""Tells check-ins and GPS traces from traffic readings, by the opening of the first files."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.benchmarks import load_array
from edge_agent.intake.checkins.rows import is_foursquare_text
from edge_agent.intake.files import Source, open_sources
from edge_agent.intake.formats import format_of, read_table
from edge_agent.intake.settings import DataSettings
from fleet_core.errors import InputError

Kind = Literal["traffic", "check-ins", "traces"]
BY_TASK: dict[str, Kind] = {
    "traffic": "traffic",
    "next-place": "check-ins",
    "places": "check-ins",
    "communities": "check-ins",
    "mode": "traces",
    "travel-time": "traces",
}

_FILES, _TEXT_BYTES, _WORKBOOK_BYTES = 3, 1 << 15, 1 << 20
_SNAP_LINE = re.compile(rb"\d+\t\d{4}-\d\d-\d\dT[\d:]{8}Z\t-?\d+\.\d+\t-?\d+\.\d+\t\w+\r?\n")
# Narrower than the readers' own words: a traffic table may well name a device or a location.
_PERSON = re.compile(r"(user|person|u|subscriber|participant|travell?er|visitor)(id)?")
_PLACE = re.compile(r"(venue|poi|place|spot)(id|name)?")
_LOOSE_PLACE = re.compile(r"(location|loc|business|item)(id|name)?")


def kind_of(paths: Sequence[Path]) -> Kind:
    """Traffic, unless the files plainly hold something else. Faults are left for the readers to name."""
    stored = [path for path in paths if path.is_dir() or path.is_file()]  # a pipe can be read only once
    if any(path.suffix.lower() in (".plt", ".gpx") for path in stored):
        return "traces"
    if any(next(path.rglob(form), None) for path in stored for form in ("*.[pP][lL][tT]", "*.[gG][pP][xX]")):
        return "traces"
    with contextlib.suppress(InputError):
        for source in islice(open_sources(stored), _FILES):
            with contextlib.suppress(InputError):
                if kind := _kind_of_file(source):
                    return kind
    return "traffic"


def _kind_of_file(source: Source) -> Kind | None:
    form, opening = format_of(source), source.data[:_TEXT_BYTES].removeprefix(b"\xef\xbb\xbf")
    if form == "arrays":
        return "check-ins" if opening.startswith(b"\x93NUMPY") and _by_person(source) else None
    if is_foursquare_text(opening) or _SNAP_LINE.match(opening) or source.stem.endswith("_poi_coos"):
        return "check-ins"
    if form == "text":
        lines = opening if len(source.data) <= _TEXT_BYTES else opening.rpartition(b"\n")[0]
        source = dataclasses.replace(source, data=lines.decode(errors="replace").encode())
    elif len(source.data) > _WORKBOOK_BYTES:
        return None
    table = read_table(source, DataSettings())
    keys = [vocabulary.key(name) for name in table.header or ()]
    person, place, loose = (any(map(words.fullmatch, keys)) for words in (_PERSON, _PLACE, _LOOSE_PLACE))
    if (person and (place or loose)) or {"tid", "label", "poi"} <= set(keys):
        return "check-ins"
    if place and "date" in table.kinds and set(table.roles) <= {"", "time", "latitude", "longitude"}:
        others = [c for c, key in enumerate(keys) if not table.roles[c] and not _PLACE.fullmatch(key)]
        return None if any(table.kinds[column] == "number" for column in others) else "check-ins"
    return "traces" if person and table.with_role("latitude") else None


def _by_person(source: Source) -> bool:
    """Three columns, of which the first counts up from person to person or from place to place."""
    array = load_array(source)
    if array.ndim != 2 or array.shape[1] != 3:
        return False
    rises = np.diff(array[:, 0].astype(np.float64))
    grouped = array.dtype.kind in "iu" and np.isin(rises, (0, 1)).all() and 0 < rises.mean() < 0.5
    return bool(grouped) or source.stem.endswith("_POI")
