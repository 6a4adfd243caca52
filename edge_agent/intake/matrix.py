"""Matrices with no time column, as the benchmarks come: their header, their step and their clock."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.layout import is_counter, sensor_names
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.readings import Readings, side_by_side
from edge_agent.intake.settings import DAY_S, DataSettings, spell_step
from edge_agent.intake.stamps import Stamps
from edge_agent.intake.table import NoReadingsError, Table, listing
from fleet_core.arrays import Doubles, Floats
from fleet_core.errors import InputError

UNDATED_START = np.datetime64("1970-01-05", "s")  # a Monday
_USUAL_STEPS_S = (3600, 1800, 900, 600, 300, 120, 60, 30)


def read_matrix(table: Table, settings: DataSettings) -> Readings:
    """A column per sensor and a row per step."""
    if sum(cells.kind(name) == "date" for name in table.names[-3:]) > 1:
        raise InputError(f"{table.place}: the dates run across the header. Transpose it to a row per time")
    roles = {role for column, role in enumerate(table.roles) if not (column == 0 and is_counter(table, 0))}
    quantities = {vocabulary.quantity(name) for name in table.names} - {None}
    is_long = roles & {"sensor", "latitude", "hour", "time", "day", "year"} or len(quantities) > 1
    if is_long or "clock" in table.kinds or table.kinds[0] == "text":
        raise NoReadingsError(
            f"{table.place}: no column of dates among {listing(table.names)}. Add one, or name it with "
            "data.time. A table without dates must hold only readings: a column per sensor, a row per step"
        )
    first = table.header[0] if table.header else table.body[0].iloc[0].strip()
    numbered = replace(table, body=table.body.iloc[0 if table.header else 1 :])
    indexed = table.width > 1 and (not first or bool(table.roles[0])) and is_counter(numbered, 0)
    columns = [c for c in range(indexed, table.width) if table.roles[c] != "total"] or [table.width - 1]
    values = read_numbers(table, columns, settings)
    if table.header is None and settings.header is None and (indexed or _opens_with_ids(table, values)):
        table = table.under_first_row()
        values = values[1:]
        table.notes.append("The first row holds sensor ids.")
    elif table.header is None:
        table.notes.append("There is no header, so the sensors are numbered from 0.")
    rises = np.diff(values, axis=0)
    steady = np.asarray(((rises > 0) & np.isclose(rises, rises[:1], rtol=0.05)).all(axis=0))
    if len(values) >= 12 and steady[0] and not steady.all():
        table.notes.append(
            f"{table.names[columns[0]]!r} rises steadily, so it counts the steps and is no sensor."
        )
        columns, values = columns[1:], values[:, 1:]
    # A row of bare separators is a step with no readings, unless the rows make whole days without it.
    if table.empty_lines and (len(values) % 24 or (len(values) + len(table.empty_lines)) % 24 == 0):
        values = np.insert(values, np.searchsorted(table.body.index, table.empty_lines), np.nan, axis=0)
        table.notes.append(f"Rows of empty cells count as steps, the first on line {table.empty_lines[0]}.")
    elif table.empty_lines:
        table.notes.append(f"Rows of empty cells are left out, the first on line {table.empty_lines[0]}.")
    sensors = tuple(sensor_names(table, columns))
    label = settings.value or (sensors[0] if len(sensors) == 1 else "")
    if settings.value and not vocabulary.quantity(label):
        raise InputError(
            f"{table.place}: each column is a sensor, so there is no {label!r} to choose. Unset data.value"
        )
    return Readings(
        table.place,
        sensors,
        side_by_side(len(sensors)),
        values.astype(np.float32),
        None,
        vocabulary.quantity(label),
        wide=True,
        notes=table.notes,
    )


def _opens_with_ids(table: Table, values: Doubles) -> bool:
    """Ids are distinct whole numbers that count up, or that stand apart from the readings below them."""
    first, rest = values[0], values[1:]
    texts = [text.strip() for text in table.body.iloc[0]]
    if not len(rest) or np.isnan(rest).all() or not (first % 1 == 0).all():
        return False
    below = rest[~np.isnan(rest)]
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    jumps = np.abs(np.diff(np.nan_to_num(rest[:2000]), axis=0)).mean(axis=1) if len(rest) > 1 else np.zeros(1)
    if (len(first) >= 5 and (np.diff(first) == 1).all()) or first.min() > 3 * below.max() + 10:
        return True
    if len(set(first)) < len(first) or any(re.search(r"[.,]0+$", text) for text in texts):
        return False  # 65.0 is how a reading is written
    fractional = (below % 1 != 0).mean() > 0.5
    outside = ((first < low) | (first > high)).mean()
    sudden = np.abs(first - np.nan_to_num(rest[0])).mean() > 1.5 * np.quantile(jumps, 0.99)
    if fractional and len(first) >= 3 and sudden and outside > 0.5:
        return True
    if sudden or (len(first) >= 3 and (fractional or (np.diff(first) == 1).all())):
        raise InputError(
            f"{table.place}, line {table.body.index[0]}: {listing(texts, 4)} may be sensor ids or readings. "
            "Set data.header=true if they are ids, or data.header=false"
        )
    return False


def put_on_clock(matrices: Sequence[Readings], settings: DataSettings) -> tuple[Readings, int]:
    """Joins matrices end to end and gives their rows times. Returns the step too."""
    first = matrices[0]
    for other in matrices[1:]:
        if other.sensors != first.sensors:
            raise InputError(
                f"{other.place}: has no times, and other columns than {first.place}, so cannot follow it. "
                "Give only the files of readings"
            )
    values = np.concatenate([matrix.values for matrix in matrices])
    notes = [note for matrix in matrices for note in matrix.notes]
    if len(matrices) > 1:
        notes.append(f"The {len(matrices)} files have no times, and follow each other in the order given.")
    step_s = settings.step_s or _step_from_cycle(values)
    if step_s is None:
        raise InputError(
            f"{first.place}: has no time column, and its daily cycle does not show the time between rows. "
            "Set data.step, as in --set data.step=5min"
        )
    if not settings.step_s:
        notes.append(
            f"The readings repeat every {DAY_S // step_s} rows, so the step is {spell_step(step_s)}."
        )
    if settings.start_time is None:
        notes.append("There are no dates, so the first row is taken for midnight. data.start gives the date.")
    start = np.datetime64(settings.start_time, "s") if settings.start_time else UNDATED_START
    seconds = start.astype(np.int64) + np.arange(len(values)) * step_s
    if settings.days == "weekdays":
        day = start.astype("datetime64[D]")
        if not np.is_busday(day):
            raise InputError(
                f"data.start is {day}, a weekend day, but data.days is weekdays. Mend one of them"
            )
        days = np.busday_offset(day, seconds // DAY_S - seconds[0] // DAY_S)
        seconds = days.astype(np.int64) * DAY_S + seconds % DAY_S
    return replace(first, values=values, stamps=Stamps.certain(seconds[:, None]), notes=notes), step_s


def _step_from_cycle(values: Floats) -> int | None:
    """The usual step whose day is the readings' shortest period, if they have a clear one.

    Two rush hours make a period of half a day too, but a weaker one than the day's.
    """
    sample = values[:20_000, :: max(1, values.shape[1] // 48)].astype(np.float64)
    known = ~np.isnan(sample)
    centred = np.where(known, sample - np.nansum(sample, axis=0) / np.maximum(known.sum(axis=0), 1), 0)
    centred /= np.maximum(centred.std(axis=0), 1e-9)
    steps = len(centred)
    power = np.abs(np.fft.rfft(centred, 2 * steps, axis=0)) ** 2
    likeness = np.fft.irfft(power.sum(axis=1))[:steps] / np.arange(steps, 0, -1)
    if likeness[0] <= 0:
        return None
    likeness /= likeness[0]
    clear = []
    for step_s in _USUAL_STEPS_S:
        day = DAY_S // step_s
        if steps >= 3 * day:
            around = likeness[day // 2 + day // 8 : day + day // 2 - day // 8]
            at_peak = abs(int(around.argmax()) + day // 2 + day // 8 - day) <= day // 96
            if at_peak and likeness[day] > 0.2 and likeness[day] - likeness[:day].min() > 0.25:
                clear.append(step_s)
    if not clear:
        return None
    day = DAY_S // clear[0]
    shorter = likeness[day // 4 : day * 3 // 4].max()
    longer = max((likeness[DAY_S // step_s] for step_s in clear[1:]), default=0)
    return clear[0] if shorter < likeness[day] - 0.05 and longer < likeness[day] + 0.05 else None
