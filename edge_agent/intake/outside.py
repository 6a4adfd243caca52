"""Weather, holidays and events: signals from outside that all sensors share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.files import open_sources
from edge_agent.intake.formats import read_table
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DAY_S, DataSettings
from edge_agent.intake.stamps import find_time_columns, is_ending, read_stamps, settle
from edge_agent.intake.table import Table, listing
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.errors import InputError

MAX_CATEGORIES = 12
MAX_SIGNALS = 64
_NO = cells.BLANKS | {"no", "n", "false", "0", "nein", "non"}
_MAX_RAIN = 400  # mm; the wettest hour on record had about 305
_MAX_TEMPERATURE_SWING = 120  # degrees from the median, wide enough for Fahrenheit


@dataclass(frozen=True)
class Signal:
    name: str
    times: Indices
    values: Floats
    until: Indices | None = None  # for a list of holidays or events: when each ends. It is 0 between them


def read_signal_columns(table: Table, taken: Collection[int], settings: DataSettings) -> dict[str, Floats]:
    """The columns that `data.outside` names; by default those with the names of such signals."""
    columns = table.with_role(*vocabulary.OUTSIDE_ROLES) if "auto" in settings.outside else []
    named = [table.find(name, "data.outside") for name in settings.outside if name not in ("auto", "none")]
    signals: dict[str, Floats] = {}
    for column in dict.fromkeys(columns + named):
        if column not in taken:
            signals |= _read_signal(table, column, settings)
    return signals


def read_signal_files(settings: DataSettings) -> tuple[list[Signal], list[str]]:
    """Tables of times and measurements, and lists of dates or spans, from `data.outside_paths`."""
    own = replace(settings, time=(), time_format=None, header=None, sheet=None, missing=(), clock="local")
    signals, notes = [], []
    for source in open_sources([Path(path) for path in settings.outside_paths]):
        table = read_table(source, own)
        time = find_time_columns(table, own)
        if not time:
            raise InputError(f"{table.place}: no column of dates among {listing(table.names)}. Add one")
        (times,) = settle([read_stamps(table, time, own)])
        ends = [
            c
            for c, kind in enumerate(table.kinds)
            if kind == "date" and c not in time and is_ending(table, c)
        ]
        rest = [c for c in range(table.width) if c not in time and table.kinds[c] in ("number", "text")]
        measured = [c for c in rest if table.kinds[c] == "number" or table.roles[c] == "weather"]
        measured = [c for c in measured if table.roles[c] in ("", *vocabulary.OUTSIDE_ROLES)]
        if measured and not ends:
            for column in dict.fromkeys(measured + table.with_role("holiday", "event")):
                signals += [
                    Signal(name, times, values) for name, values in _read_signal(table, column, own).items()
                ]
        else:
            until = settle([read_stamps(table, ends[:1], own)])[0] if ends else times
            whole_days = not (times % DAY_S).any() and not (until % DAY_S).any()
            until = until + DAY_S if whole_days else np.maximum(until, times + 1)
            flags = [_read_signal(table, c, own)[table.names[c]] for c in table.with_role("holiday", "event")]
            on = np.fmax.reduce(flags) > 0 if flags else np.ones(len(times), bool)
            signals.append(Signal(source.stem, times[on], np.ones(on.sum(), np.float32), until[on]))
        notes += table.notes
    return signals, notes


def join_signals(
    signals: Sequence[Signal], times: Indices, step_s: int
) -> tuple[Floats | None, tuple[str, ...], list[str]]:
    """(T, K) on the series' steps, with the K names and notes. NaN where a signal is not known.

    Holidays and events come first and the flags of words last, since a model has most room for the first.
    """
    listed = {signal.name for signal in signals if signal.until is not None}

    def rank(name: str) -> tuple[bool, bool]:
        return name not in listed and vocabulary.role(name) not in ("holiday", "event"), "=" in name

    names = tuple(sorted(dict.fromkeys(signal.name for signal in signals), key=rank))
    if len(names) > MAX_SIGNALS:
        raise InputError(
            f"{len(names)} outside signals, over the limit of {MAX_SIGNALS}. Choose with data.outside"
        )
    joined, notes = np.empty((len(times), len(names)), np.float32), []
    for index, name in enumerate(names):
        parts = [signal for signal in signals if signal.name == name]
        at = np.concatenate([part.times for part in parts])
        if spans := [part.until for part in parts if part.until is not None]:
            begun = np.searchsorted(np.sort(at), times + step_s)
            joined[:, index] = begun > np.searchsorted(np.sort(np.concatenate(spans)), times, "right")
            continue
        values = np.concatenate([part.values for part in parts]).astype(np.float64)
        if wrong := _drop_impossible(name, values):
            notes.append(f"Impossible values of {name!r}, which count as unknown: {wrong:,}.")
        joined[:, index] = _on_steps(name, at, values, times, step_s)
        if "=" in name:  # a category that one file lacks is 0 there
            joined[np.isnan(joined[:, index]), index] = 0
        if np.isnan(joined[:, index]).all():
            notes.append(f"{name!r} is not known at any time of the readings. Check its dates.")
    return (joined if names else None), names, notes


def _read_signal(table: Table, column: int, settings: DataSettings) -> dict[str, Floats]:
    """Numbers as they are, holidays and events as flags, other words as a flag for each."""
    name = table.names[column]
    if table.kinds[column] == "number":
        return {
            name: read_numbers(table, [column], replace(settings, missing=_codes(settings)))[:, 0].astype(
                np.float32
            )
        }
    codes, texts = table.texts(column)
    labels = np.array([cells.tidy(text).lower() for text in texts])
    said = np.array([label not in _NO for label in labels])
    if table.roles[column] in ("holiday", "event"):
        return {name: said[codes].astype(np.float32)}
    categories = np.unique(labels[said])
    if len(categories) > MAX_CATEGORIES:
        table.notes.append(f"{name!r} is not used: it has over {MAX_CATEGORIES} different texts.")
        return {}
    return {f"{name}={category}": (labels == category)[codes].astype(np.float32) for category in categories}


def _codes(settings: DataSettings) -> tuple[str, ...]:
    """No rain and -1 degrees are measurements, whatever 0 and -1 mean among the readings."""
    return tuple(code for code in settings.missing if code not in ("0", "-1"))


def _drop_impossible(name: str, values: Doubles) -> int:
    role, wrong = vocabulary.role(name), np.zeros(len(values), bool)
    if role == "precipitation":
        wrong = (values < 0) | (values > _MAX_RAIN)
    elif role == "temperature" and not np.isnan(values).all():
        wrong = np.abs(values - np.nanmedian(values)) > _MAX_TEMPERATURE_SWING
    values[wrong] = np.nan
    return int(wrong.sum())


def _on_steps(name: str, at: Indices, values: Doubles, times: Indices, step_s: int) -> Doubles:
    """The mean within each step. A slower signal holds until its next value is due, never from ahead."""
    moments = np.unique(at)
    own_s = int(np.median(np.diff(moments))) if len(moments) > 1 else step_s
    is_holiday = vocabulary.role(name) == "holiday"  # often marked on the day's first row alone
    width_s = DAY_S if is_holiday or (len(moments) > 1 and not (moments % DAY_S).any()) else step_s
    known = ~np.isnan(values)
    slots, which = np.unique(at[known] // width_s * width_s, return_inverse=True)
    if not len(slots):
        return np.full(len(times), np.nan)
    means = np.bincount(which, values[known]) / np.bincount(which)
    latest = np.searchsorted(slots, times, "right") - 1
    fresh = (latest >= 0) & (times - slots[latest] < max(width_s, min(own_s, DAY_S)))
    if is_holiday:
        return np.asarray(fresh & (means[latest] > 0), np.float64)
    return np.where(fresh, means[latest], np.nan)
