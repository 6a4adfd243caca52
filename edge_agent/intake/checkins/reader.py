"""From paths to each person's visits: chooses the files, joins them, orders them, and says what it mended."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from edge_agent.intake.checkins.catalogue import build_catalogue
from edge_agent.intake.checkins.columns import UnknownLayoutError
from edge_agent.intake.checkins.listed import read_lists
from edge_agent.intake.checkins.records import MONDAY_S, TRAIN, WEEK_S, Catalogue, Checkins, Clock, Visits
from edge_agent.intake.checkins.rows import Rows, read_rows
from edge_agent.intake.checkins.settings import CheckinData
from edge_agent.intake.files import natural_order, open_sources
from edge_agent.intake.stamps import settle
from edge_agent.intake.table import NoReadingsError, listing
from edge_agent.intake.whereabouts import clock_offsets_s
from fleet_core.errors import InputError

MAX_CHECKINS = 20_000_000
_CLOCK_NOTES = {
    "relative": "Times are minutes from an unknown start, so there are no dates or weekdays.",
    "weekly": "Times are a weekday and an hour. A person's weeks are taken to follow in the order of their tid.",
}


def read_checkins(settings: CheckinData) -> Checkins:
    if not settings.paths:
        raise InputError("no check-ins given. Name a file or folder with --data, or in data.paths")
    notes: list[str] = []
    files = _choose_collection(_read_files(settings, notes), settings, notes)
    visits, lists = [f for f in files if f.clock], [f for f in files if not f.clock]
    if settings.catalogue:
        lists = read_lists(settings)
    clock = _common_clock(visits, settings)
    notes += [note for file in visits + lists for note in file.notes]
    notes += [_CLOCK_NOTES[clock]] if clock in _CLOCK_NOTES else []

    has_split = len({file.part for file in visits}) > 1 and all(file.part is not None for file in visits)
    times = settle([file.stamps for file in visits if file.stamps])
    frames = [
        file.frame.assign(time_s=time_s, part=file.part if has_split else TRAIN, file=number)
        for number, (file, time_s) in enumerate(zip(visits, times, strict=True))
    ]
    frame = _identified(pd.concat(frames, ignore_index=True), visits[0].file, notes)
    catalogue = build_catalogue(pd.concat([f.frame for f in lists]) if lists else frame, bool(lists), notes)
    frame = _with_known_places(frame, catalogue, (lists or visits)[0].file, notes)
    frame = _without_repeats(frame, clock, settings, notes)
    people = _by_person(_with_local_times(frame, clock, catalogue, settings, notes), notes)
    layout = ", ".join(dict.fromkeys(file.layout for file in visits))
    names = tuple(file.file for file in visits + lists)
    return Checkins(people, catalogue, clock, has_split, layout, names, tuple(dict.fromkeys(notes)))


def _read_files(settings: CheckinData, notes: list[str]) -> list[Rows]:
    files, passed, total = [], [], 0
    for source in open_sources([Path(path) for path in settings.paths]):
        is_catalogue = (
            settings.catalogue and Path(source.place).resolve() == Path(settings.catalogue).resolve()
        )
        if is_catalogue or (source.in_folder and "readme" in source.stem.lower()):
            continue
        try:
            files.append(read_rows(source, settings))
        except (NoReadingsError, UnknownLayoutError) as error:
            if not source.in_folder:
                raise
            passed.append(error)
            continue
        if (total := total + len(files[-1].frame)) > MAX_CHECKINS:
            raise InputError(f"{source.place}: past the limit of {MAX_CHECKINS:,} rows in all. Give fewer")
    if passed and not any(file.clock for file in files):
        raise passed[0]
    notes += [f"Passed over {error}." for error in passed[:5]]
    notes += [f"Passed over {len(passed) - 5:,} more files."] if len(passed) > 5 else []
    return files


def _choose_collection(files: list[Rows], settings: CheckinData, notes: list[str]) -> list[Rows]:
    names = list(dict.fromkeys(file.collection for file in files if file.clock and file.collection))
    wanted = [name for name in names if (settings.collection or "").casefold() in name.casefold()]
    if settings.collection and not wanted:
        raise InputError(
            f"data.collection is {settings.collection!r}, but the files hold {names or 'one set'}"
        )
    if len(names) < 2:
        return files
    if len(wanted) > 1:
        notes.append(
            f"The files hold the separate sets {listing(names)}. Only {wanted[0]!r} is read; "
            "for another, set data.collection."
        )
    return [file for file in files if file.collection in ("", wanted[0])]


def _common_clock(visits: Sequence[Rows], settings: CheckinData) -> Clock:
    clocks = {file.clock: file for file in visits if file.clock}
    if not clocks:
        raise InputError(
            f"{settings.paths[0]}: holds places, but no check-ins. Give those too or, if these are check-ins, "
            "name their columns with data.person and data.time"
        )
    if len(clocks) > 1:
        first, second, *_ = clocks.values()
        raise InputError(f"{first.file} and {second.file} tell time in different ways. Give one kind of file")
    return next(iter(clocks))


def _identified(frame: pd.DataFrame, file: str, notes: list[str]) -> pd.DataFrame:
    blank = (frame["person"] == "") | (frame["place"] == "")
    if blank.all():
        raise InputError(f"{file}: no row has both a person and a place. Check data.person and data.place")
    if blank.any():
        notes.append(f"Rows without a person or a place are left out: {blank.sum():,}.")
    return frame[~blank]


def _with_known_places(
    frame: pd.DataFrame, catalogue: Catalogue, file: str, notes: list[str]
) -> pd.DataFrame:
    row = pd.Index(catalogue.ids).get_indexer(pd.Index(frame["place"]))
    unknown = row < 0
    names = listing(frame["place"][unknown].unique().tolist(), 3)
    if unknown.mean() > 0.5:
        raise InputError(f"{file}: lacks the places of most check-ins, such as {names}. Give their catalogue")
    if unknown.any():
        notes.append(f"Check-ins at places not in the catalogue are left out: {unknown.sum():,} ({names}).")
    return frame.assign(place=row)[~unknown]


def _without_repeats(
    frame: pd.DataFrame, clock: Clock, settings: CheckinData, notes: list[str]
) -> pd.DataFrame:
    """Without dates, rows that look alike may be separate visits, and published figures count them."""
    repeated = frame.duplicated(["person", "place", "time_s", "trace", "part"])
    if not repeated.any():
        return frame
    if (settings.repeats or ("drop" if clock == "calendar" else "keep")) == "drop":
        notes.append(f"Rows that repeat a person, place and time are left out: {repeated.sum():,}.")
        return frame[~repeated]
    notes.append(
        f"Rows that repeat a person, place and time are kept: {repeated.sum():,}. "
        "To leave them out, set data.repeats=drop."
    )
    return frame


def _with_local_times(
    frame: pd.DataFrame, clock: Clock, catalogue: Catalogue, settings: CheckinData, notes: list[str]
) -> pd.DataFrame:
    time_s, offset_s = frame["time_s"].to_numpy(), frame["offset_s"].to_numpy(copy=True)
    if clock == "weekly":
        time_s = time_s + (frame.groupby("person")["trace"].rank("dense").to_numpy(np.int64) - 1) * WEEK_S
    if (in_utc := np.isnan(offset_s)).any():
        longitude = catalogue.longitude[frame["place"].to_numpy()[in_utc]]
        offset_s[in_utc] = clock_offsets_s(time_s[in_utc], longitude, settings.timezone)
        if not settings.timezone:
            notes.append(
                "Times are in UTC, so the local hour is estimated from the longitude, where there is one. "
                "For the exact hour set data.timezone, as in America/New_York."
            )
    local_s = time_s + offset_s.astype(np.int64) - (MONDAY_S if clock == "calendar" else 0)
    return frame.assign(time_s=time_s, local_s=local_s)


def _by_person(frame: pd.DataFrame, notes: list[str]) -> dict[str, Visits]:
    if (frame.groupby(["person", "file"])["time_s"].diff() < 0).any():
        notes.append("Rows are not in time order, and have been sorted.")
    person, names = pd.factorize(frame["person"])
    order = np.lexsort((frame["time_s"].to_numpy(), person))
    place, time_s, local_s, count, trace = (
        frame[name].to_numpy(np.int64) for name in ("place", "time_s", "local_s", "count", "trace")
    )
    everyone = Visits(place, time_s, local_s, count, frame["part"].to_numpy(np.int8), trace)
    own = dict(zip(names.tolist(), np.split(order, np.cumsum(np.bincount(person))[:-1]), strict=True))
    people = {name: everyone.take(own[name]) for name in sorted(own, key=natural_order)}
    if single := [name for name, visits in people.items() if len(visits) == 1]:
        notes.append(f"People with one record, too few to learn from or to test: {listing(single, 3)}.")
    return people
