"""Finds each person's files, and yields their traces one at a time, so that a large set never sits in memory."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edge_agent.intake.files import MAX_FILES, Source, list_folder, natural_order, open_sources
from edge_agent.intake.table import NoReadingsError
from edge_agent.intake.traces.cleaning import clean
from edge_agent.intake.traces.geolife import labelled, read_labels, read_plt
from edge_agent.intake.traces.gpx import read_gpx
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.tables import read_fixes
from edge_agent.intake.traces.trace import SIMULATED, Faults, Fixes, Trace
from edge_agent.intake.whereabouts import centre_of
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError

MOST_POINTS = 50_000_000  # of one person

_PART_ROWS = "If the table holds several people, set data.person"
_PART_FILES = "If the GPX files are several people's, put each one's in a folder of their own"
_TRACK = re.compile(r"(.+)\.(plt|gpx)(\.(gz|xz|bz2))?", re.IGNORECASE)


@dataclass
class _Belongings:
    tracks: list[Path] = field(default_factory=list)
    homes: dict[Path, None] = field(default_factory=dict)
    rows: list[Fixes] = field(default_factory=list)

    @property
    def labels(self) -> list[Path]:
        return [home / "labels.txt" for home in self.homes if (home / "labels.txt").is_file()]


def holds_traces(paths: Sequence[Path]) -> bool:
    """Whether there are .plt or .gpx files. A table does not tell by its name."""
    return any(next(_tracks(path), None) for path in paths)


class TraceReader:
    """Iterate over it once. Its other attributes are complete after that."""

    def __init__(self, settings: TraceData) -> None:
        self.settings, self.faults, self.files = settings, Faults(), 0
        self.layouts: set[str] = set()
        self._paths = [Path(path) for path in settings.paths]
        above = (folder for path in self._paths for folder in (path, *path.resolve().parents[:4]))
        self.simulated = any((folder / SIMULATED).is_file() for folder in above)
        self._owners: dict[bytes, str] = {}  # by each file's digest
        self.centres: dict[str, Doubles] = {}  # each person's median position

    @property
    def notes(self) -> list[str]:
        if not self.centres:
            return self.faults.notes()
        lat, lon = np.median(list(self.centres.values()), axis=0)
        where = (
            f"The traces lie around {abs(lat):.0f}°{'NS'[int(lat < 0)]} {abs(lon):.0f}°{'EW'[int(lon < 0)]}. "
            "If that is the wrong way round, set data.coordinates=swapped."
        )
        return [*self.faults.notes(), *([where] if abs(lon) <= 90 and not self.simulated else [])]

    def __iter__(self) -> Iterator[Trace]:
        people = self._gather()
        # Those with labels come first, so that a copied file stays with someone who labelled it.
        for person in sorted(people, key=lambda name: (not people[name].labels, natural_order(name))):
            trace = self._trace(person, people.pop(person))
            if trace and len(trace) > 1:
                self.centres[person] = centre_of(trace.degrees)
                yield trace
            else:
                self.faults.add("People with fewer than two points, left out", 1, repr(person[:40]))
        if not self.centres:
            raise InputError(
                f"{', '.join(self.settings.paths[:3])}: nobody has two points with a time and a position. "
                f"{' '.join(self.faults.notes())} Give GPS traces in WGS 84 degrees"
            )

    def _gather(self) -> dict[str, _Belongings]:
        people: dict[str, _Belongings] = defaultdict(_Belongings)
        for path in self._paths:
            tracks = sorted(_tracks(path))
            for file in tracks:
                home = file.parent.parent if file.parent.name.lower() == "trajectory" else file.parent
                own = people[_owner(home, path)]
                own.tracks.append(file)
                own.homes[home] = None
            if not tracks:
                self._gather_tables(path, people)
            elif path.is_dir() and (tables := sorted(path.glob("*.csv"))):
                self.faults.add(
                    "Tables beside track files, not read; name them in --data", len(tables), str(tables[0])
                )
        return people

    def _gather_tables(self, path: Path, people: dict[str, _Belongings]) -> None:
        """A table that names nobody is one person's, who goes by its name."""
        try:
            files = list_folder(path) if path.is_dir() else [path]
        except InputError:
            raise InputError(f"{path}: no .plt, .gpx or table files in it. Check the path") from None
        for source in (source for file in files for source in open_sources([file])):
            try:
                found = read_fixes(source, self.settings, self.faults)
            except NoReadingsError:
                if source.in_folder and source.stem.endswith("labels"):
                    raise InputError(f"{path}: GeoLife is read from folders. Unpack the archive") from None
                if len(files) == 1 and not source.in_folder:
                    raise
                self.faults.add("Files that hold no fixes, passed over", 1, source.place)
                continue
            self.files += 1
            self.layouts.add("table")
            home = Path(source.place).parent
            for person, fixes in found.items():
                alone = _owner(home, path) if path.is_dir() and home != path else source.stem
                people[person or alone].rows.append(fixes)

    def _trace(self, person: str, own: _Belongings) -> Trace | None:
        parts, points, parting = list(own.rows), 0, _PART_ROWS if own.rows else ""
        self.faults.add(
            "People of one name in several folders, joined", len(own.homes) > 1, repr(person[:40])
        )
        for source in open_sources(own.tracks):
            self.files += 1
            if self._is_copy(source, person):
                continue
            is_gpx = ".gpx" in Path(source.place).name.lower()
            self.layouts.add("GPX" if is_gpx else "GeoLife")
            parting = parting or (_PART_FILES if is_gpx and len(own.tracks) > 1 else "")
            parts.append((read_gpx if is_gpx else read_plt)(source, self.faults))
            if (points := points + len(parts[-1].time_s)) > MOST_POINTS:
                raise InputError(
                    f"{source.place}: one person has over {MOST_POINTS:,} points. Give fewer files"
                )
        if not parts:
            return None
        trace = clean(person, parts, self.settings, self.faults, parting)
        if not own.labels:
            return trace
        labels = read_labels(open_sources(own.labels), self.settings.for_tables(), self.faults)
        mode, leg = labelled(trace.time_s, labels, self.faults)
        return replace(trace, mode=mode, leg=leg)

    def _is_copy(self, source: Source, person: str) -> bool:
        """A copy in another person's folder would put a tested trip among those trained on."""
        digest = hashlib.sha256(source.data).digest()
        if digest not in self._owners:
            self._owners[digest] = person
            return False
        whose = "the same person's" if self._owners[digest] == person else "another person's"
        self.faults.add(f"Copies of {whose} files, left out", 1, source.place)
        return True


def _tracks(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if _TRACK.fullmatch(path.name) else []
        return
    seen = 0
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not name.startswith((".", "__MACOSX"))]
        if (seen := seen + len(names)) > MAX_FILES:
            raise InputError(f"{path}: over {MAX_FILES:,} files. Give a smaller folder")
        yield from (Path(folder, name) for name in names if _TRACK.fullmatch(name) and name[0] != ".")


def _owner(home: Path, given: Path) -> str:
    """A folder is a person. Below the one given, GeoLife's own wrapping folders are no part of the name."""
    below = home.relative_to(given).parts if given.is_dir() and home.is_relative_to(given) else ()
    below = tuple(part for part in below if not part.lower().startswith("geolife") and part != "Data")
    return "/".join(below) or home.resolve().name
