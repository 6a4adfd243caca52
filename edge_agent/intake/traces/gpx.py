"""Reads the track points of a GPX file. A track's `type` is its label."""

from xml.parsers import expat

import numpy as np
import pandas as pd

from edge_agent.intake import cells
from edge_agent.intake.files import Source
from edge_agent.intake.traces.trace import UNLABELLED, Faults, Fixes, mode_named
from fleet_core.errors import InputError

MOST_DEPTH = 32


class _Tracks:
    def __init__(self, place: str) -> None:
        self.degrees: list[tuple[float, float]] = []
        self.times: list[str] = []
        self.modes: list[int] = []
        self.others: list[str] = []  # types of track that name no mode
        self._place, self._mode = place, UNLABELLED
        self._open: list[str] = []
        self._text: list[str] = []
        self.parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text.append
        parser.StartDoctypeDeclHandler = lambda *_: self._refuse("GPX has no DOCTYPE. Remove it")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open.append(name.rpartition(":")[2])
        self._text.clear()
        if self._open[0] != "gpx" or len(self._open) > MOST_DEPTH:
            self._refuse("this XML is not GPX. Export the tracks as GPX or CSV")
        if self._open[-1] == "trkpt":
            try:
                self.degrees.append((float(attributes["lat"]), float(attributes["lon"])))
            except (KeyError, ValueError):
                self._refuse('a point needs degrees, as in lat="48.1" lon="11.5". Mend it')
            self.times.append("")

    def _end(self, _name: str) -> None:
        if self._open[-2:] == ["trkpt", "time"]:
            self.times[-1] = "".join(self._text).strip()
        elif self._open[-2:] == ["trk", "type"]:
            kind = "".join(self._text).strip()
            self._mode = mode_named(kind)
            self.others += [kind] if kind and self._mode == UNLABELLED else []
        elif self._open[-1] in ("trk", "gpx"):
            self.modes += [self._mode] * (len(self.times) - len(self.modes))
            self._mode = UNLABELLED
        self._open.pop()

    def _refuse(self, problem: str) -> None:
        raise InputError(f"{self._place}, line {self.parser.CurrentLineNumber}: {problem}")


def read_gpx(source: Source, faults: Faults) -> Fixes:
    tracks = _Tracks(source.place)
    try:
        tracks.parser.Parse(source.data.lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{source.place}: damaged or cut short ({error}). Export it again") from None
    faults.add("Files without points", not tracks.times, source.place)
    for kind in tracks.others:
        faults.add("Tracks of other modes, left unlabelled", 1, f"{kind[:30]!r} in {source.place}")
    times = pd.to_datetime(tracks.times, format="ISO8601", utc=True, errors="coerce")
    time_s = np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds(), np.float64)
    degrees, modes = np.array(tracks.degrees).reshape(-1, 2), np.array(tracks.modes, np.int8)
    return Fixes(time_s, degrees, modes, np.array([_offset_s(text) for text in tracks.times]))


def _offset_s(text: str) -> float:
    """NaN for UTC, which GPX means unless a time says otherwise."""
    clock = None if text.endswith("Z") else cells.split_stamp(text)[1]
    return (clock and clock.offset_s) or np.nan
