"""Finds a table's time columns and reads them as seconds on the local clock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DAY_S, DataSettings, spell_step
from edge_agent.intake.table import Table, listing
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError

_EARLIEST_S, _LATEST_S = -20 * 365 * DAY_S, 130 * 365 * DAY_S  # about 1950 and 2100
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 1899-12-30
_ENDINGS = {
    "end",
    "ending",
    "to",
    "until",
    "bis",
    "ende",
    "fin",
    "eind",
    "til",
    "created",
    "updated",
    "modified",
    "published",
}
_HOUR_SPAN = re.compile(r"^(\d\d?) ?[-_\u2013] ?\d\d?$")  # 07-08
_UTC_NOTE = "Times are in UTC. Traffic follows the local clock, so set data.timezone, as in Europe/Berlin."
_FIX = "Mend the cell, or describe the spelling, as in --set 'data.time_format=%d.%m.%Y %H:%M'"


@dataclass(frozen=True)
class Stamps:
    """Seconds since 1970 under each order of day and month that fits the file. Other files may decide."""

    options: dict[str, Indices]
    doubt: str = ""  # the message, if nothing does

    @staticmethod
    def certain(seconds: Indices) -> "Stamps":
        return Stamps({"": seconds})

    def shifted(self, seconds: Indices) -> "Stamps":
        return Stamps({order: times + seconds for order, times in self.options.items()}, self.doubt)


def settle(stamps: Sequence[Stamps]) -> list[Indices]:
    """A file of the first twelve days of a month takes its order from the others, if they agree."""
    proven = {order for one in stamps if len(one.options) == 1 for order in one.options} - {""}
    settled = []
    for one in stamps:
        orders = set(one.options) if len(one.options) == 1 else proven & set(one.options)
        if len(orders) != 1:
            raise InputError(one.doubt)
        settled.append(one.options[orders.pop()])
    return settled


def find_time_columns(table: Table, settings: DataSettings) -> list[int]:
    """The date, then the hour and the minute if they stand apart. Empty if the table has no times."""
    if settings.time:
        return [table.find(name, "data.time") for name in settings.time]
    dates = [column for column, kind in enumerate(table.kinds) if kind == "date"]
    parts = [table.with_role(role) or table.matches(role[0]) for role in ("year", "month", "day")]
    if dates:
        columns = [max(dates, key=lambda column: (not is_ending(table, column), len(table.texts(column)[1])))]
        if any(
            clock and clock.second for _, clock in map(cells.split_stamp, table.texts(columns[0])[1][:50])
        ):
            return columns
    elif all(parts) and table.with_role("year"):
        columns = [found[0] for found in parts]
    else:
        named = [c for c in table.with_role("time", "day") if table.kinds[c] in ("text", "number")]
        columns = [c for c in named if table.kinds[c] == "text" or len(table.body[c].iloc[0]) >= 5][:1]
        columns = columns or ([0] if _holds_unix_times(table) else [])
        if not columns:
            return []
    clocks = [column for column, kind in enumerate(table.kinds) if kind == "clock"]
    hours = [c for c in table.with_role("hour", "time") if c not in columns and table.kinds[c] != "date"]
    hours = [c for c in hours if table.roles[c] == "hour" or len(table.body[c].iloc[-1]) <= 4]
    slots = [c for c in table.matches("interval") + table.matches("period") if table.kinds[c] == "number"]
    hours += [c for c in slots if len(table.texts(c)[1]) >= 24]  # one number throughout is the step's length
    if clocks:
        return [*columns, min(clocks, key=lambda column: is_ending(table, column))]
    return columns + hours[:1] + (table.with_role("minute")[:1] if hours else [])


def _holds_unix_times(table: Table) -> bool:
    """Whether the first column does, whatever its name. No reading has ten digits."""
    return all(re.fullmatch(r" *1\d{9}(\d{3})*(\.\d*)? *", text) for text in table.body[0].iloc[:50])


def is_ending(table: Table, column: int) -> bool:
    return bool(_ENDINGS.intersection(vocabulary.words(table.names[column])))


def read_stamps(table: Table, columns: Sequence[int], settings: DataSettings) -> Stamps:
    """One time for each row."""
    split_date = (
        len(columns) >= 3 and table.kinds[columns[0]] == "number" and len(table.body[columns[0]].iloc[0]) == 4
    )
    count = len(columns) if settings.time_format else 3 if split_date else 1
    if count == 1:
        codes, texts = table.texts(columns[0])
    else:
        codes, joined = table.labels(columns[:count])
        texts = [text.replace("/", " ") if not settings.time_format else text for text in joined]
        if settings.time_format:
            rows = np.unique(codes, return_index=True)[1]
            texts = [" ".join(row) for row in table.body[list(columns)].iloc[rows].to_numpy()]

    def refuse(index: int, problem: str) -> InputError:
        return table.refuse(columns[0], table.body[columns[0]].iloc[int(np.argmax(codes == index))], problem)

    numeric = count == 1 and table.kinds[columns[0]] == "number" and not settings.time_format
    seconds, offsets = _from_numbers(table, columns[0], settings) if numeric else _from_texts(texts, settings)
    seconds[~((seconds > _EARLIEST_S) & (seconds < _LATEST_S))] = np.nan
    orders = _plausible_orders(texts, seconds, settings)
    fitting = [order for order in orders if not np.isnan(seconds[cells.ORDERS.index(order)]).any()]
    if not fitting:
        best = min((seconds[cells.ORDERS.index(order)] for order in orders), key=lambda s: np.isnan(s).sum())
        index = int(np.isnan(best).argmax())
        if np.isnan(seconds[:, index]).all():
            raise refuse(index, f"is not a date from 1950 to 2099. {_FIX}")
        raise refuse(
            index, "has day and month in another order than the rest, or than data.date_order. Mend it"
        )

    in_day = _read_clock(table, columns[count:], settings) if columns[count:] else 0
    if settings.stamps == "start" and any(is_ending(table, column) for column in columns):
        table.notes.append("The time column's name suggests the ends of steps. If so, set data.stamps=end.")
    if settings.clock == "utc" or {"utc", "gmt"} & set(vocabulary.words(table.names[columns[0]])):
        offsets = np.nan_to_num(offsets)
    options = {}
    for order in fitting:
        written = seconds[cells.ORDERS.index(order)].astype(np.int64)[codes] + in_day
        options[order] = to_local(written, offsets[codes], settings, table.place, table.notes)
    differ = np.ptp(seconds[[cells.ORDERS.index(order) for order in fitting]], axis=0) > 0
    if len(fitting) > 1 and not differ.any():
        return Stamps.certain(options[fitting[0]])
    choices = [f"{order} ({['day', 'month', 'year']['dmy'.index(order[0])]} first)" for order in fitting]
    doubt = refuse(
        int(differ.argmax()), f"can be read in two ways. Set data.date_order to {' or '.join(choices)}"
    )
    return Stamps(options, str(doubt))


def to_local(
    written: Indices, offsets_s: Doubles, settings: DataSettings, place: str, notes: list[str]
) -> Indices:
    """Times with an offset from UTC move to `data.timezone`. Without it they stay as written."""
    known = ~np.isnan(offsets_s)
    if not known.any():
        return written
    if settings.timezone:
        utc = pd.to_datetime(written - np.nan_to_num(offsets_s).astype(np.int64), unit="s", utc=True)
        local = utc.tz_convert(settings.timezone).tz_localize(None).to_numpy("datetime64[s]")
        return np.where(known, local.astype(np.int64), written)
    if np.ptp(offsets_s[known]) > 3600:
        raise InputError(f"{place}: the times are in several time zones. Set data.timezone to the road's")
    if not offsets_s[known].any():
        notes.append(_UTC_NOTE)
    return written


def _plausible_orders(texts: Sequence[str], seconds: Doubles, settings: DataSettings) -> list[str]:
    if settings.date_order:
        return [settings.date_order]
    if re.search(r"\d\.\d\d?\.\d{4}", texts[0]) and not np.isnan(seconds[0]).any():
        return ["dmy"]  # where dates have dots, the day comes first
    return ["dmy", "mdy", "ymd"] if re.match(r"\s*\d\d-\d\d-\d\d\b", texts[0]) else ["dmy", "mdy"]


def _from_texts(texts: Sequence[str], settings: DataSettings) -> tuple[Doubles, Doubles]:
    """Seconds as written, (orders, texts), and offsets from UTC, (texts,). NaN where there are none."""
    seconds, offsets = np.full((len(cells.ORDERS), len(texts)), np.nan), np.full(len(texts), np.nan)
    if not settings.time_format and all(map(re.compile(r"\d{4}-\d\d-\d\d[ T][\d:]{5,8}").fullmatch, texts)):
        times = pd.to_datetime(list(texts), format="ISO8601", errors="coerce")
        if not times.hasnans:
            seconds[:] = times.to_numpy("datetime64[s]").astype(np.int64)
            return seconds, offsets
    if settings.time_format:
        for index, text in enumerate(texts):
            try:
                time = datetime.strptime(text.strip(), settings.time_format)
            except (ValueError, re.error):
                break
            seconds[:, index] = (time.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
            offset = time.utcoffset()
            offsets[index] = np.nan if offset is None else offset.total_seconds()
        return seconds, offsets
    parts = [cells.split_stamp(text if text.isascii() else cells.tidy(text)) for text in texts]
    days = np.array([cells.read_day(day) for day, _ in parts], np.float64)  # None becomes NaN
    in_day = np.array([clock.second if clock else 0 for _, clock in parts])
    return days.T * DAY_S + in_day, np.array([clock and clock.offset_s for _, clock in parts], np.float64)


def _from_numbers(table: Table, column: int, settings: DataSettings) -> tuple[Doubles, Doubles]:
    """Digits run together (20240131), spreadsheet serials or Unix times, told apart by their size."""
    codes, texts = table.texts(column)
    values = read_numbers(table, [column], settings)[np.unique(codes, return_index=True)[1], 0]
    typical, offset = float(np.median(np.nan_to_num(values))), np.nan
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d\d){0,3}", f"{typical:.0f}"):
        digits = [f"{value:.0f}".ljust(14, "0") for value in values]
        return _from_texts(
            [f"{text[:8]} {text[8:10]}:{text[10:12]}:{text[12:]}" for text in digits], settings
        )
    if 30_000 < typical < 70_000:
        seconds = (values - _SERIAL_OF_1970) * DAY_S
    elif typical > 5e8:
        seconds, offset = values / 1000.0 ** int(np.log10(typical / 1e8) // 3), 0.0
    else:
        seconds = values * np.nan
    return np.tile(np.round(seconds), (len(cells.ORDERS), 1)), np.full(len(texts), offset)


def _counted_step_s(numbers: Doubles) -> int | None:
    """The step, if the numbers run evenly through a whole day: as 1 to 96, or in minutes, or in seconds."""
    distinct = np.unique(numbers)
    count, rises = len(distinct), np.unique(np.diff(distinct))
    if count < 24 or DAY_S % count or len(rises) != 1 or distinct[0] not in (0, rises[0]):
        return None
    numbered = rises[0] == 1 and count % 48 == 0
    hundreds = count == 24 and distinct[0] == rises[0] == 100  # 0100 to 2400
    return DAY_S // count if numbered or hundreds or count * rises[0] in (DAY_S // 60, DAY_S) else None


def _read_clock(table: Table, columns: Sequence[int], settings: DataSettings) -> Indices:
    """Seconds of the day from a column of times, or of hours and perhaps one of minutes."""
    if len(columns) > 2:
        raise InputError(
            f"{table.place}: too many time columns at {listing([table.names[columns[2]]])}. Mend data.time"
        )
    codes, texts = table.texts(columns[0])
    if table.kinds[columns[0]] != "number":
        clocks = [cells.split_stamp(_HOUR_SPAN.sub(r"\1:00", cells.tidy(text)))[1] for text in texts]
        seconds = np.array([clock.second if clock else np.nan for clock in clocks])[codes]
    else:
        hours = read_numbers(table, columns[:1], settings)[:, 0]
        if step_s := _counted_step_s(hours):
            first = hours.min()
            table.notes.append(
                f"{table.names[columns[0]]!r} counts the day's steps of {spell_step(step_s)}, "
                f"so {first:g} is taken to begin at midnight."
            )
            seconds = (np.searchsorted(np.unique(hours), hours) + (settings.stamps == "end")) * float(step_s)
        elif np.median(hours) > 24:  # 0815 for 08:15
            seconds = np.where(hours % 100 < 60, hours // 100 * 3600 + hours % 100 * 60, np.nan)
        elif hours.max() < 1:  # a spreadsheet's share of a day
            seconds = hours * DAY_S
        elif hours.min() >= 1 and hours.max() == 24 and settings.stamps == "start":
            table.notes.append("Hours run from 1 to 24, so hour 1 is taken to begin at midnight.")
            seconds = (hours - 1) * 3600
        else:
            seconds = hours * 3600
    if (wrong := ~((seconds >= 0) & (seconds <= DAY_S))).any():
        raise table.refuse(
            columns[0], texts[codes[wrong.argmax()]], "is not a time of day. Write it as 08:15"
        )
    if seconds.max() == DAY_S and settings.stamps == "start":
        table.notes.append("Times run to 24:00. If they mark the ends of their steps, set data.stamps=end.")
    if len(columns) == 2:
        minutes = read_numbers(table, columns[1:], settings)[:, 0]
        if (wrong := ~((minutes >= 0) & (minutes < 60))).any():
            text = table.body[columns[1]].iloc[int(wrong.argmax())]
            raise table.refuse(columns[1], text, "is not a minute from 0 to 59. Mend the cell")
        seconds = seconds + minutes * 60
    return np.asarray(np.round(seconds), np.int64)
