"""Works out which columns of a table with times are sensors and values, and reads them."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.grid import MAX_DISAGREEING
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.outside import read_signal_columns
from edge_agent.intake.readings import Readings, SeveralValuesError, choose_value, side_by_side, tally
from edge_agent.intake.series import Tally
from edge_agent.intake.settings import DAY_S, DataSettings
from edge_agent.intake.stamps import Stamps, read_stamps
from edge_agent.intake.table import NoReadingsError, Table, listing
from fleet_core.arrays import Indices
from fleet_core.errors import InputError


def read_timed(
    table: Table, time: Sequence[int], stem: str, settings: DataSettings, survey: bool
) -> Readings:
    """A long table, a wide one, one sensor's own file, or a row per day with a column per hour."""
    stamps = read_stamps(table, time, settings)
    times = next(iter(stamps.options.values()))
    named_outside = [table.matches(name) for name in settings.outside if name not in ("auto", "none")]
    taken = {*time, *(column for found in named_outside for column in found)}
    sensor = [] if settings.layout == "wide" else _find_sensor_columns(table, times, taken, settings)
    free = [column for column in range(table.width) if column not in {*taken, *sensor}]
    numeric = [c for c in free if table.kinds[c] in ("number", "blank") and not _is_aside(table, c)]
    if sensor:
        numeric = [column for column in numeric if not table.roles[column]]
    hours = {} if (times % DAY_S).any() else _hour_columns(table, free)

    value = None if hours else _find_value_column(table, free, numeric, bool(sensor), settings)
    columns = list(hours) or ([value] if value is not None else _wide_columns(table, free, numeric, settings))
    wide = not hours and value is None
    if wide:
        codes, sensors = side_by_side(len(columns)), sensor_names(table, columns)
    elif sensor:
        codes, sensors = table.labels(sensor)
        if "" in sensors:
            text = table.body[sensor[0]].iloc[int(np.argmax(codes == sensors.index("")))]
            raise table.refuse(sensor[0], text, "names no sensor. Fill in the id, or remove the row")
        codes = codes[:, None]
    else:
        codes, sensors = side_by_side(1), [_site_in_title(table) or stem]

    label = table.names[value] if value is not None else settings.value or ""
    if wide and len({vocabulary.quantity(name) for name in sensors}) == 1:
        label = label or sensors[0]
    mapping: dict[str, str | tuple[str, ...]] = {"time": tuple(table.names[column] for column in time)}
    if sensor:
        mapping["sensor"] = tuple(table.names[column] for column in sensor)
    if not hours:
        mapping |= {"layout": "wide"} if wide else {"value": label}
    if len(stamps.options) == 1 and "" not in stamps.options:
        mapping["date_order"] = next(iter(stamps.options))
    stamps = Stamps({order: times[:, None] for order, times in stamps.options.items()}, stamps.doubt)
    if hours:
        table.notes.append(f"Each row is a day, and {len(hours)} columns are its times.")
        stamps = stamps.shifted(np.array([list(hours.values())]))
    readings = Readings(
        table.place,
        tuple(sensors),
        codes,
        read_numbers(table, columns, settings).astype(np.float32),
        stamps,
        vocabulary.quantity(label),
        vocabulary.unit(label),
        wide,
        named_by_file=not wide and not sensor and not _site_in_title(table),
        signals=read_signal_columns(table, {*time, *sensor, *columns}, settings),
        notes=table.notes,
        mapping=mapping,
        others=_tally_others(table, [c for c in numeric if c not in columns], settings) if survey else {},
    )
    is_webtris = "Total Carriageway Flow" in table.names and readings.quantity == "speed"
    return replace(readings, unit="km/h") if is_webtris else readings


def _tally_others(table: Table, columns: Sequence[int], settings: DataSettings) -> dict[str, Tally]:
    """The values that are not being read. A fault in one of them matters only once it is chosen."""
    others = {}
    for column in columns:
        if vocabulary.quantity(table.names[column]):
            with contextlib.suppress(InputError):
                others[table.names[column]] = tally(read_numbers(table, [column], settings))
    return others


def sensor_names(table: Table, columns: Sequence[int]) -> list[str]:
    """The header's ids, or the columns' places from 0 if there is no header."""
    if table.header is None:
        return [str(index) for index in range(len(columns))]
    names = [table.header[column] for column in columns]
    if "" in names:
        raise InputError(
            f"{table.place}: column {columns[names.index('')] + 1} has no name. Give it its sensor's id"
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{table.place}: {count} columns are called {name!r}. Give each sensor its own id")
    return names


def is_counter(table: Table, column: int) -> bool:
    """Row numbers, as data frames and spreadsheets save them."""
    texts = [text.strip() for text in table.body[column].iloc[:200]]
    return len(texts) > 2 and any(texts == [str(n + first) for n in range(len(texts))] for first in (0, 1))


def _is_aside(table: Table, column: int) -> bool:
    """A column that is known not to hold readings."""
    unnamed = table.header is not None and not table.header[column]
    if table.roles[column] in ("sensor", "part") and table.kinds[column] == "number":
        return (
            len(table.texts(column)[1]) < 5
            or is_counter(table, column)
            or "id" in vocabulary.words(table.names[column])
        )
    return bool(table.roles[column]) or (unnamed and (column == 0 or table.kinds[column] == "blank"))


def _find_sensor_columns(table: Table, times: Indices, taken: set[int], settings: DataSettings) -> list[int]:
    if settings.sensor:
        return [table.find(name, "data.sensor") for name in settings.sensor]

    def distinct(columns: Sequence[int]) -> int:
        return len(table.labels(columns)[1])

    def worth(column: int) -> tuple[bool, int, bool]:
        said = vocabulary.words(table.names[column])
        return said != ["id"], distinct([column]), "id" in said

    # A column called "id" may number the rows instead.
    named = [c for c in table.with_role("sensor") if c not in taken and distinct([c]) < max(len(times), 2)]
    repeated = len(np.unique(times)) * 1.5 <= len(times)
    if not repeated and not any(map(vocabulary.is_plain, table.names)) and not table.matches("value"):
        # Then varied numbers under a name such as "Junction" are a sensor's readings.
        named = [c for c in named if table.kinds[c] != "number" or distinct([c]) <= max(1, len(times) // 20)]
    if not named and repeated:
        named = [c for c in table.with_role("sensor") if c not in taken and not is_counter(table, c)]
    if not named and repeated:
        texts = [c for c in range(table.width) if table.kinds[c] == "text" and not table.roles[c]]
        named = [c for c in texts if c not in taken and distinct([c]) > 1]
    columns = sorted(named, key=worth, reverse=True)[:1]
    for part in table.with_role("part"):
        if part not in taken and repeated and distinct([*columns, part]) > distinct(columns):
            table.notes.append(f"Each {table.names[part]!r} counts as a sensor of its own.")
            columns.append(part)
    # Signal systems number the detectors afresh at each site, so it takes both to name one.
    for other in named:
        if (
            other not in columns
            and _collide(table, columns, times)
            and not _collide(table, [*columns, other], times)
        ):
            table.notes.append(
                f"{table.names[columns[0]]!r} and {table.names[other]!r} together name a sensor."
            )
            columns = sorted([*columns, other])
    if not columns and repeated:
        # Repeated rows are alike. Rows that differ at one time belong to sensors, which something must name.
        rows = table.body.iloc[
            :2000, [c for c in range(table.width) if not _is_aside(table, c) or c in taken]
        ]
        if len(rows.drop_duplicates()) >= 1.5 * len(np.unique(times[:2000])) and not settings.repeats:
            others = [name for column, name in enumerate(table.names) if column not in taken]
            raise InputError(
                f"{table.place}: several rows share each time, but no column is known to name the sensor. "
                f"Set data.sensor to one of {listing(others)}"
            )
    return columns


def _collide(table: Table, columns: Sequence[int], times: Indices) -> bool:
    """Whether rows share a time and a label more often than clock changes and stray repeats explain."""
    codes, labels = table.labels(columns)
    return len(times) > (1 + MAX_DISAGREEING) * len(np.unique(times * len(labels) + codes))


def _find_value_column(
    table: Table, free: Sequence[int], numeric: Sequence[int], is_long: bool, settings: DataSettings
) -> int | None:
    """None for a wide table, where every column is a sensor."""
    if settings.layout == "wide":
        return None
    is_long = is_long or settings.layout == "long"
    if settings.value and table.matches(settings.value):
        return table.find(settings.value, "data.value")
    known = [
        c for c in free if vocabulary.quantity(table.names[c]) and table.kinds[c] not in ("date", "clock")
    ]
    known = [column for column in known if table.kinds[column] == "number"] or known
    if settings.value and not vocabulary.quantity(settings.value):
        return table.find(settings.value, "data.value")
    if not is_long and len(numeric) > 1 and not any(vocabulary.is_plain(table.names[c]) for c in known):
        if len(known) * 4 < len(numeric):
            return None
        known = sorted({*known, *numeric})  # names such as "Speed Street" may be sensors or values
    if known and not settings.value:
        known += [column for column in table.matches("value") if column in numeric and column not in known]
    if (
        not is_long
        and len(numeric) == 1
        and not known
        and re.search(r"\d", (table.header or [""] * table.width)[numeric[0]])
    ):
        return None
    totals = [c for c in table.with_role("total") if c in free and table.kinds[c] == "number"]
    options = known or [*totals, *numeric]  # beside a total, a lone other column is one of its classes
    if not options:
        raise NoReadingsError(
            f"{table.place}: no column of readings among {listing(table.names)}. Name it with data.value"
        )
    if not known and len(options) == 1:
        return options[0]
    try:
        return options[choose_value(table.place, [table.names[column] for column in options], settings.value)]
    except InputError as error:
        if is_long and known:
            raise
        message = f"{error}. If each is a sensor, set data.layout=wide"
        if isinstance(error, SeveralValuesError) and any(vocabulary.is_plain(table.names[c]) for c in known):
            raise SeveralValuesError(message, error.likeliest) from None
        raise InputError(message) from None


def _wide_columns(
    table: Table, free: Sequence[int], numeric: Sequence[int], settings: DataSettings
) -> list[int]:
    # A column with any number in it is a sensor, so that its other cells are refused rather than passed over.
    texts = [c for c in free if table.kinds[c] == "text" and not _is_aside(table, c)]
    columns = sorted([*numeric, *(c for c in texts if "number" in map(cells.kind, table.texts(c)[1][:1000]))])
    if settings.value:
        columns = [c for c in columns if vocabulary.is_kind(table.names[c], settings.value)] or columns
    if not columns:
        raise NoReadingsError(f"{table.place}: no columns of numbers. Check that the export holds readings")
    if others := [table.names[column] for column in sorted(set(free) - set(columns))]:
        table.notes.append(f"Not taken for sensors: {listing(others)}.")
    return columns


def _hour_columns(table: Table, free: Sequence[int]) -> dict[int, int]:
    """For headers such as 00:00, 00:15, ..., H1 to H24 or V00 to V95: the second of the day at which each begins."""
    clocks = {c: cells.split_stamp(table.names[c])[1] for c in free if cells.kind(table.names[c]) == "clock"}
    numbered = {
        c: re.fullmatch(r"\D{0,12}(\d\d?)(?:h|[-_]\d\d?)?", table.names[c]) for c in free if table.header
    }
    hours = {column: int(match[1]) for column, match in numbered.items() if match}
    count = len(clocks) if clocks else len(hours)
    # Whatever their spelling, that many columns under clock-like names divide the day evenly.
    if clocks and count >= 24 and DAY_S % count == 0:
        opening = next(iter(clocks.values()))
        if opening and opening.second % 43_200 in (0, DAY_S // count):
            return {column: index * (DAY_S // count) for index, column in enumerate(clocks)}
    if len(clocks) > 1:
        return {column: clock.second for column, clock in clocks.items() if clock}
    first = min(hours.values(), default=0)
    if count in (24, 48, 96) and first < 2 and sorted(hours.values()) == list(range(first, first + count)):
        return {column: (hour - first) * (DAY_S // count) for column, hour in hours.items()}
    return {}


def _site_in_title(table: Table) -> str:
    """WebTRIS puts a small table above the readings, which begins with the site's id."""
    for labels, values in zip(table.title, table.title[1:], strict=False):
        if "Site Name" in labels[1:] and values and vocabulary.role(labels[0]) == "sensor":
            return values[0]
    return ""
