"""The one reader of users' traffic data: any files in, one series out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.benchmarks import read_arrays, read_hdf5
from edge_agent.intake.datex import read_datex
from edge_agent.intake.files import Source, open_sources
from edge_agent.intake.formats import format_of, name_station_5min, read_table
from edge_agent.intake.grid import Piece, lay_grid
from edge_agent.intake.layout import read_timed
from edge_agent.intake.matrix import put_on_clock, read_matrix
from edge_agent.intake.meaning import drop_codes, find_meaning
from edge_agent.intake.outside import Signal, join_signals, read_signal_files
from edge_agent.intake.readings import Readings
from edge_agent.intake.series import Series, Tally
from edge_agent.intake.settings import DataSettings, spell_step
from edge_agent.intake.stamps import find_time_columns, settle
from edge_agent.intake.steps import find_steps
from edge_agent.intake.table import NoReadingsError, listing
from fleet_core.arrays import Indices
from fleet_core.errors import InputError

_ENOUGH_TIMES = 24  # for a file to show its step by itself
_PERIOD_IN_NAME = re.compile(
    r"[-_ ./]*((?<!\d)(19|20)\d\d([-_.T]?\d\d){0,5}(?!\d)"
    r"|(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t?ember|ober)?(?![a-z])"
    r"|(?<![a-z])(part|week|day|month|q)[-_ ]?\d+)",
    re.IGNORECASE,
)


def read_series(
    paths: Sequence[Path], settings: DataSettings, contents: Sequence[Source] = (), survey: bool = False
) -> Series:
    """Reads files and folders. What was understood is in `notes`; what cannot be is an InputError.

    `contents` stands in for what is on disk, as when only the end of a growing file is wanted.
    `survey` also parses the values that are not forecast, to fill `others`.
    """
    try:
        series = _read_series(paths, settings, contents, survey)
        return _add_beside(series, paths, settings, contents) if settings.beside else series
    except MemoryError:
        raise InputError(
            f"{paths[0]}: too large for this machine's memory. Give fewer or smaller files"
        ) from None


def _read_series(
    paths: Sequence[Path], settings: DataSettings, contents: Sequence[Source], survey: bool = False
) -> Series:
    files, notes = _read_files(paths, settings, contents, survey)
    dated, matrix_step_s = True, None
    if files[0].stamps is None:
        matrix, matrix_step_s = put_on_clock(files, settings)
        files, dated = [matrix], settings.start is not None
    elif settings.start:
        notes.append("data.start is not used, since the readings have times of their own.")
    times = settle([file.stamps for file in files if file.stamps])
    files = _join_spellings(_join_periods(files, times, notes))
    notes += [note for file in files for note in file.notes]
    quantity, unit = find_meaning(files, settings, notes)
    files = drop_codes(files, quantity, notes)

    index = {name: column for column, name in enumerate(dict.fromkeys(n for f in files for n in f.sensors))}
    pieces = _find_pieces(files, times, index, matrix_step_s, settings)
    values, seconds, step_s = lay_grid(pieces, tuple(index), quantity, settings, notes)

    early_s = step_s if settings.stamps == "end" else 0
    signals = [
        Signal(n, at[:, 0] - early_s, v)
        for f, at in zip(files, times, strict=True)
        for n, v in f.signals.items()
    ]
    if settings.outside_paths and not dated:
        raise InputError(f"{files[0].place}: has no dates to join data.outside_paths on. Set data.start")
    more, signal_notes = read_signal_files(settings)
    outside, outside_names, join_notes = join_signals(signals + more, seconds, step_s)

    mapping = {
        key: value
        for key, value in files[0].mapping.items()
        if all(f.mapping.get(key) == value for f in files)
    }
    mapping |= {"step": spell_step(step_s), "quantity": quantity or "", "unit": unit}
    series = Series(
        tuple(index),
        values,
        seconds.astype("datetime64[s]"),
        step_s,
        dated,
        unit,
        outside,
        outside_names,
        quantity or "",
        tuple(dict.fromkeys(notes + signal_notes + join_notes)),
        tuple((key, value) for key, value in mapping.items() if value),
        _sum_others(files) if survey else (),
    )
    return _keep_covered(series, settings.min_coverage, files[0].place)


def _sum_others(files: Sequence[Readings]) -> tuple[tuple[str, Tally], ...]:
    sums: dict[str, Tally] = defaultdict(lambda: Tally(0, 0.0))
    for file in files:
        for name, (readings, total) in file.others.items():
            sums[name] = Tally(sums[name].readings + readings, sums[name].total + total)
    return tuple(sums.items())


def _add_beside(
    series: Series, paths: Sequence[Path], settings: DataSettings, contents: Sequence[Source]
) -> Series:
    """Each value is read as if it were the one to forecast, so that it is resampled by its own rule."""
    plain = msgspec.structs.replace(
        settings, step=spell_step(series.step_s), quantity=None, unit=None, min_coverage=0.0
    )
    beside = np.full((*series.values.shape, len(settings.beside)), np.nan, np.float32)
    for layer, name in enumerate(settings.beside):
        # Lanes' counts add up, but their speeds do not.
        adds = vocabulary.quantity(name) in ("flow", "rate")
        repeats = "mean" if settings.repeats == "sum" and not adds else settings.repeats
        try:
            other = _read_series(paths, msgspec.structs.replace(plain, value=name, repeats=repeats), contents)
        except InputError as error:
            raise InputError(str(error).replace("data.value", "data.beside")) from None
        _, rows, their_rows = np.intersect1d(series.times, other.times, return_indices=True)
        _, columns, theirs = np.intersect1d(series.sensors, other.sensors, return_indices=True)
        beside[rows[:, None], columns, layer] = other.values[np.ix_(their_rows, theirs)]
        found = beside[:, :, layer]
        if not (np.isfinite(found) & (found != series.values) & (series.values != 0)).any():
            raise InputError(
                f"{paths[0]}: data.beside asks for {name!r}, but the sensors have no such value beside the one "
                "to forecast. Name another column of a long table, or unset it"
            )
    note = f"The model also reads each sensor's {listing(settings.beside)}."
    return replace(series, beside=beside, notes=(*series.notes, note))


def _read_files(
    paths: Sequence[Path], settings: DataSettings, contents: Sequence[Source], survey: bool
) -> tuple[list[Readings], list[str]]:
    """In a folder, files that hold no readings are passed over, as are the graph and the outside signals."""
    if not paths:
        raise InputError("no data given. Name the files or a folder with --data, or in data.paths")
    others = {Path(path).resolve() for path in (settings.graph, *settings.outside_paths) if path}
    found: list[tuple[Readings, bool]] = []
    passed: dict[str, InputError] = {}
    for source in contents or open_sources(paths):
        if source.in_folder and Path(source.place).resolve() in others:
            continue
        try:
            found.append((_read_file(source, settings, survey), source.in_folder))
        except NoReadingsError as error:
            if not source.in_folder:
                raise
            passed[source.place] = error
    timed = [file for file, _ in found if file.stamps]
    for file, in_folder in found:
        if timed and not file.stamps:
            error_ = InputError(
                f"{file.place}: has no time column, unlike {timed[0].place}. Add one, or leave it out"
            )
            if not in_folder:
                raise error_
            passed[file.place] = error_
    if not found:
        raise next(iter(passed.values()), InputError(f"{paths[0]}: no files of readings. Check the path"))
    notes = [f"Passed over {error}." for error in list(passed.values())[:5]]
    notes += [f"Passed over {len(passed) - 5:,} more files."] if len(passed) > 5 else []
    return timed or [file for file, _ in found], notes


def _read_file(source: Source, settings: DataSettings, survey: bool) -> Readings:
    special = {"arrays": read_arrays, "hdf5": read_hdf5, "xml": read_datex}.get(format_of(source))
    if special:
        return special(source, settings)
    table, settings = name_station_5min(read_table(source, settings), settings)
    if table.with_role("latitude") and not table.with_role("time", "day", "hour") and source.in_folder:
        raise NoReadingsError(f"{table.place}: a list of sites, not of readings. Give it with --graph")
    time = find_time_columns(table, settings)
    return read_timed(table, time, source.stem, settings, survey) if time else read_matrix(table, settings)


def without_period(name: str) -> str:
    return _PERIOD_IN_NAME.sub("", name).strip("-_ ./")


def _join_periods(files: Sequence[Readings], times: Sequence[Indices], notes: list[str]) -> list[Readings]:
    """north_2023-01.csv and north_2023-02.csv are one sensor, as long as their times follow each other."""
    groups, joined = defaultdict(list), list(files)
    for index, file in enumerate(files):
        if file.named_by_file:
            groups[without_period(file.sensors[0])].append(index)
    for name, group in groups.items():
        spans = sorted((times[index].min(), times[index].max()) for index in group)
        if len({files[i].sensors for i in group}) > 1 and all(a[1] <= b[0] for a, b in pairwise(spans)):
            notes.append(
                "Files whose names differ only in a period, and whose times follow on, are one sensor."
            )
            for index in group:
                joined[index] = replace(files[index], sensors=(name or "0",))
    if groups:
        notes.append("No column names the sensor, so the file's name does.")
    return joined


def _join_spellings(files: Sequence[Readings]) -> list[Readings]:
    """Ids that differ only in letter case are one sensor, unless they head columns of one table."""
    first: dict[str, str] = {}
    joined = []
    for file in files:
        sensors = tuple(first.setdefault(name.casefold(), name) for name in file.sensors)
        joined.append(
            file if file.wide and len(set(sensors)) < len(sensors) else replace(file, sensors=sensors)
        )
    return joined


def _find_pieces(
    files: Sequence[Readings],
    times: Sequence[Indices],
    index: dict[str, int],
    step_s: int | None,
    settings: DataSettings,
) -> list[Piece]:
    """Each file has steps of its own. Files with few times, as feeds publish, show theirs together."""
    columns = [np.array([index[name] for name in file.sensors])[file.columns] for file in files]
    own = [
        None if step_s or at.size < _ENOUGH_TIMES else find_steps(*_flat(file.columns, at), len(file.sensors))
        for file, at in zip(files, times, strict=True)
    ]
    shared = np.full(len(index), step_s or 0)
    if not step_s and any(steps is None for steps in own):
        sensors, moments = zip(*map(_flat, columns, times), strict=True)
        together = find_steps(np.concatenate(sensors), np.concatenate(moments), len(index))
        fallback = files[0].usual_step_s or settings.step_s
        if together is None and fallback is None:
            raise InputError(
                f"{files[0].place}: no sensor has readings at two times, so there is no step. "
                "Give more data, check data.time and data.sensor, or set data.step"
            )
        shared = np.full(len(index), fallback) if together is None else together
    return [
        Piece(
            file.place,
            found,
            at,
            file.values,
            shared[found[:, :1]] if steps is None else steps[file.columns[:, :1]],
        )
        for file, found, at, steps in zip(files, columns, times, own, strict=True)
    ]


def _flat(columns: Indices, times: Indices) -> tuple[Indices, Indices]:
    """A sensor for each time. The first sensor of a wide table stands for all."""
    sensors, moments = np.broadcast_arrays(columns[:, :1], times)
    return sensors.ravel(), moments.ravel()


def _keep_covered(series: Series, least: float, place: str) -> Series:
    coverage = 1 - np.isnan(series.values).mean(axis=0)
    kept = np.flatnonzero(coverage >= least)
    if len(kept) == len(coverage):
        return series
    if not len(kept):
        raise InputError(
            f"{place}: the fullest sensor has {coverage.max():.0%} of its readings. Lower data.min_coverage"
        )
    note = f"{len(coverage) - len(kept)} sensors with under {least:.0%} of their readings are left out."
    series = series.select(kept)
    days = series.times.astype("datetime64[D]")
    rows = np.isin(days, days[~np.isnan(series.values).all(axis=1)])
    return replace(series.at(rows), notes=(*series.notes, note))
