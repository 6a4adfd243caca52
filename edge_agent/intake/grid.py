"""Puts the readings of all files on one grid of time steps: repeats merged, finer steps resampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.intake.settings import DAY_S, DataSettings, Quantity, spell_step
from edge_agent.intake.steps import slots
from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError

MAX_GRID_CELLS = 250_000_000
MAX_SPARSENESS = 1000  # cells for each reading
MAX_DISAGREEING = 0.1  # a clock change repeats an hour a year; lanes and classes repeat every time
LEAST_COVERED = 0.75  # of a step, for a count to be scaled up to all of it


@dataclass(frozen=True)
class Piece:
    """One file's readings. `columns` and `times` broadcast against `values`."""

    place: str
    columns: Indices  # into the sensors of all files
    times: Indices
    values: Floats
    steps_s: Indices  # of each entry of `columns`


def lay_grid(
    pieces: Sequence[Piece],
    sensors: Sequence[str],
    quantity: Quantity | None,
    settings: DataSettings,
    notes: list[str],
) -> tuple[Floats, Indices, int]:
    """Values (T, N), times (T,) and the step. From the first row to the last, less empty days."""
    own_steps = sorted({int(step) for piece in pieces for step in np.unique(piece.steps_s)})
    step_s = _choose_step(pieces, own_steps, quantity, settings)
    entries = {own_s: [_entries(piece, own_s, settings) for piece in pieces] for own_s in own_steps}
    every = [(own_s, entry) for own_s, found in entries.items() for entry in found if len(entry.values)]
    if not every:
        raise InputError(
            f"{pieces[0].place}: every reading is blank or missing. Check data.value and data.missing"
        )
    days = np.unique(np.concatenate([entry.days for _, entry in every]))
    first_s = max(min(entry.first_s for _, entry in every), days[0] * DAY_S) // step_s * step_s
    last_s = min(max(entry.last_s for _, entry in every), (days[-1] + 1) * DAY_S - 1) // step_s * step_s
    cells = min(len(days) * DAY_S, last_s - first_s + step_s) // own_steps[0] * len(sensors)
    readings = sum(len(entry.values) for _, entry in every)
    if cells > min(MAX_GRID_CELLS, MAX_SPARSENESS * max(readings, 10_000)):
        raise InputError(
            f"{pieces[0].place}: {len(sensors):,} sensors on {len(days):,} days make {cells:,} cells for "
            f"{readings:,} readings, which is past the limit. Give fewer files, or check data.sensor"
        )
    times = (days[:, None] * DAY_S + np.arange(0, DAY_S, step_s)).ravel()
    times = times[(times >= first_s) & (times <= last_s)]

    values = None
    for own_s, found in entries.items():
        fine_times = (times[:, None] + np.arange(0, step_s, own_s)).ravel()
        fine = _fill(found, fine_times, own_s, sensors, settings, notes)
        if own_s < step_s:
            fine = resample(fine.reshape(len(times), -1, len(sensors)), quantity)
            how = "added" if quantity == "flow" else "averaged"
            notes.append(f"Readings every {spell_step(own_s)} are {how} to steps of {spell_step(step_s)}.")
        values = fine if values is None else np.where(np.isnan(values), fine, values)
    assert values is not None
    return values, times, step_s


@dataclass(frozen=True)
class _Entries:
    """The readings of one file that have one step, flat and without blanks."""

    place: str
    columns: Indices
    times: Indices  # the beginnings of their steps
    values: Floats
    days: Indices
    first_s: int  # of any row, blank or not
    last_s: int


def _entries(piece: Piece, own_s: int, settings: DataSettings) -> _Entries:
    ending = settings.stamps == "end"
    times = (-slots(-piece.times, own_s) - 1 if ending else slots(piece.times, own_s)) * own_s
    known = ~np.isnan(piece.values) & (piece.steps_s == own_s)
    used = times[known.any(axis=1)] if times.shape[1] == 1 else times[known]
    return _Entries(
        piece.place,
        np.broadcast_to(piece.columns, known.shape)[known],
        np.broadcast_to(times, known.shape)[known],
        piece.values[known],
        np.unique(used // DAY_S),
        int(times.min()),
        int(times.max()),
    )


def _choose_step(
    pieces: Sequence[Piece], own_steps: Sequence[int], quantity: Quantity | None, settings: DataSettings
) -> int:
    step_s = settings.step_s or own_steps[-1]
    for own_s in own_steps:
        place = next(piece.place for piece in pieces if (piece.steps_s == own_s).any())
        said = f"{place}: the readings are {spell_step(own_s)} apart"
        if own_s > 3600:
            raise InputError(
                f"{said}, and the longest step is 1h. If hours are in a column, add it to data.time"
            )
        if step_s < 30:
            raise InputError(
                f"{said}, and the shortest step is 30s. Resample them, as in --set data.step=1min"
            )
        if step_s % own_s:
            fitting = spell_step(int(np.lcm.reduce(own_steps)))
            raise InputError(f"{said}, which does not divide {spell_step(step_s)}. Set data.step={fitting}")
        if own_s < step_s and quantity is None:
            raise InputError(
                f"{said}. To make steps of {spell_step(step_s)}, set data.quantity to flow "
                "(counts, which add) or to speed, rate or occupancy (which average)"
            )
    return step_s


def _fill(
    entries: Sequence[_Entries],
    times: Indices,
    own_s: int,
    sensors: Sequence[str],
    settings: DataSettings,
    notes: list[str],
) -> Floats:
    days = np.unique(times // DAY_S)

    def rows(at: Indices) -> Indices:
        return (np.searchsorted(days, at // DAY_S) * DAY_S + at % DAY_S - int(times[0] % DAY_S)) // own_s

    cells = np.concatenate([rows(entry.times) * len(sensors) + entry.columns for entry in entries])
    values = np.concatenate([entry.values for entry in entries])
    grid = np.full(len(times) * len(sensors), np.nan, np.float32)
    grid[cells] = values
    filled = np.count_nonzero(~np.isnan(grid))
    if filled == len(values):
        return grid.reshape(len(times), -1)

    disagreeing = np.unique(cells[grid[cells] != values])
    if len(disagreeing) > MAX_DISAGREEING * filled and not settings.repeats:
        row, column = divmod(int(disagreeing[0]), len(sensors))
        which = np.flatnonzero(cells == disagreeing[0])
        entry = entries[int(np.searchsorted(np.cumsum([len(e.values) for e in entries]), which[-1], "right"))]
        raise InputError(
            f"{entry.place}: sensor {sensors[column]!r} has {len(which)} differing readings at "
            f"{np.datetime64(int(times[row]), 's')}, as do {len(disagreeing) / filled:.0%} of all steps. "
            "If they are lanes or directions, add that column to data.sensor; "
            "or set data.repeats to sum, mean or last"
        )
    how = settings.repeats or "mean"
    if how in ("first", "last"):
        order = slice(None, None, 1 if how == "first" else -1)
        distinct, index = np.unique(cells[order], return_index=True)
        grid[distinct] = values[order][index]
    else:
        merging = slice(None) if how == "sum" else np.isin(cells, disagreeing)
        distinct, which = np.unique(cells[merging], return_inverse=True)
        grid[distinct] = np.bincount(which, values[merging]) / (1 if how == "sum" else np.bincount(which))
    notes.append(
        f"Readings that repeat a sensor and time: {len(values) - filled:,}. "
        + (f"The {how} is taken." if len(disagreeing) or how == "sum" else "They agree, and count once.")
    )
    return grid.reshape(len(times), -1)


def resample(fine: Floats, quantity: Quantity | None) -> Floats:
    """(T, parts, N) to (T, N). A count with parts absent is scaled up or missing, never too low."""
    present = np.count_nonzero(~np.isnan(fine), axis=1)
    means = np.nansum(fine, axis=1, dtype=np.float64) / np.where(present, present, np.nan)
    if quantity == "flow":
        means = np.where(present >= LEAST_COVERED * fine.shape[1], means * fine.shape[1], np.nan)
    return np.asarray(means, np.float32)
