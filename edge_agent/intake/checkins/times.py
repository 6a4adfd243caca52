"""When check-ins took place: an instant to order them by, and how far the local clock is from it."""

import re
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.checkins.columns import FOURSQUARE_TIME, find_column
from edge_agent.intake.checkins.settings import CheckinData
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DAY_S
from edge_agent.intake.stamps import Stamps, find_time_columns, read_stamps
from edge_agent.intake.table import Table
from fleet_core.arrays import Doubles, Indices

# Published sets hold millions of distinct times, so their spellings are parsed in one call.
_PUBLISHED = {
    FOURSQUARE_TIME: "%a %b %d %H:%M:%S +0000 %Y",
    re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"): "%Y-%m-%dT%H:%M:%SZ",
}
_UNIX = re.compile(r"(1[0-8]\d{8}|\d{9})(\d{3})*(\.\d*)?")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MOST_OFFSET_MIN = 14 * 60


def time_columns(table: Table, settings: CheckinData) -> list[int]:
    firsts = [str(text).strip() for text in table.body.iloc[0]]
    published = [column for column, text in enumerate(firsts) if FOURSQUARE_TIME.fullmatch(text)]
    if published and not settings.time:
        return published[:1]
    header = tuple(re.sub(r"(?i)^(check.?in|visit(ed)?|created).?(at$)?", "time ", n) for n in table.names)
    return find_time_columns(table if settings.time else replace(table, header=header), settings.spelling)


def read_times(table: Table, columns: list[int], settings: CheckinData) -> tuple[Stamps, Doubles]:
    """Seconds since 1970, and what to add for the local clock: NaN for a time in UTC that does not say."""
    codes, texts = table.texts(columns[-1])
    form = next((form for pattern, form in _PUBLISHED.items() if pattern.fullmatch(texts[0].strip())), None)
    parsed = pd.to_datetime([text.strip() for text in texts], format=form, errors="coerce") if form else None
    if parsed is not None and not parsed.hasnans:
        stamps = Stamps.certain(parsed.to_numpy("datetime64[s]").astype(np.int64)[codes])
        offset_s = np.full(len(codes), np.nan)
    elif parsed is not None and FOURSQUARE_TIME.fullmatch(texts[0].strip()):
        text = texts[int(np.argmax(parsed.isna()))]
        raise table.refuse(columns[0], text, f"is not a time like {texts[0]!r}. Mend the cell")
    else:
        stamps = read_stamps(table, columns, msgspec.structs.replace(settings.spelling, timezone="UTC"))
        named_utc = {"utc", "gmt"} & set(vocabulary.words(table.names[columns[0]]))
        in_utc = settings.clock == "utc" or bool(named_utc) or bool(_UNIX.fullmatch(texts[0].strip()))
        offset_s = np.array([_written_offset_s(text, in_utc) for text in texts])[codes]
    if (column := find_column(table, "offset", settings)) is not None:
        minutes = read_numbers(table, [column], settings.spelling)[:, 0]
        if (wrong := np.abs(minutes) > _MOST_OFFSET_MIN).any():
            text = table.body[column].iloc[int(wrong.argmax())]
            raise table.refuse(column, text, "is not an offset from UTC in minutes. Mend the cell")
        offset_s = np.where(np.isnan(offset_s), minutes * 60, offset_s)
    return stamps, offset_s


def _written_offset_s(text: str, in_utc: bool) -> float:
    clock = cells.split_stamp(text)[1]
    if clock and clock.offset_s is not None:
        return clock.offset_s or np.nan
    return np.nan if in_utc else 0.0


def read_week_times(table: Table, settings: CheckinData) -> tuple[Indices, Indices]:
    """Of MARC's layout: each row's trace, and its seconds since that week's Monday."""
    trace, day, hour = (table.find(name, "the layout") for name in ("tid", "day", "hour"))
    codes, texts = table.texts(day)
    for text in texts:
        if text.strip().lower()[:3] not in _WEEKDAYS:
            raise table.refuse(day, text, "is not a weekday. Write it as Monday")
    days = np.array([_WEEKDAYS.index(text.strip().lower()[:3]) for text in texts])[codes]
    hours = whole_numbers(table, hour, range(24), "an hour", settings)
    return whole_numbers(
        table, trace, range(10**12), "a trace's number", settings
    ), days * DAY_S + hours * 3600


def whole_numbers(table: Table, column: int, allowed: range, what: str, settings: CheckinData) -> Indices:
    numbers = read_numbers(table, [column], settings.spelling)[:, 0]
    if (wrong := ~((numbers >= allowed.start) & (numbers < allowed.stop) & (numbers % 1 == 0))).any():
        problem = f"is not {what} from {allowed.start} to {allowed.stop - 1:,}. Mend the cell"
        raise table.refuse(column, table.body[column].iloc[int(wrong.argmax())], problem)
    return numbers.astype(np.int64)
