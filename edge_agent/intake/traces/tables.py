"""Reads fixes from a table: a row each, with a time and a position, and perhaps a person and a mode."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.files import Source
from edge_agent.intake.formats import read_table
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.stamps import find_time_columns, read_stamps, settle
from edge_agent.intake.table import NoReadingsError, Table, listing
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trace import UNLABELLED, Faults, Fixes, mode_named
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError

# From the most to the least telling. "id" and the like may follow any of them.
_NAMES = {
    "person": "person user uid driver participant subject respondent device vehicle taxi car cab name id",
    "label": "mode transportmode transportationmode travelmode label activity",
}
_SUFFIXES = ("", "id", "no", "nr", "number", "name")
_VAGUE = ("id", "name")
_MOST_BARE_IDS = 0.5  # of the rows. With more, a column called "id" numbers the rows


def read_fixes(source: Source, settings: TraceData, faults: Faults) -> dict[str | None, Fixes]:
    """By person, or under None if the table names nobody."""
    plain = settings.for_tables()
    table = read_table(source, plain)
    degrees = read_numbers(table, [_axis(table, settings, axis) for axis in ("latitude", "longitude")], plain)
    time_s, offset_s = _times(table, plain)
    mode = np.full(len(time_s), UNLABELLED, np.int8)
    if (column := _column(table, settings.label, "label")) is not None:
        codes, texts = table.texts(column)
        mode = np.array([mode_named(text) for text in texts], np.int8)[codes]
        said = np.array([text.strip().lower() not in cells.BLANKS for text in texts])[codes]
        others = said & (mode == UNLABELLED)
        example = f"{texts[codes[others.argmax()]][:30]!r} in {table.place}"
        faults.add("Points labelled with other modes, left unlabelled", others.sum(), example)

    column = _column(table, settings.person, "person")
    if column is None:
        return {None: Fixes(time_s, degrees, mode, offset_s)}
    if not settings.person and vocabulary.key(table.names[column]) in _VAGUE:
        guess = "Columns called id or name, taken for the person; rename one that tells trips apart"
        faults.add(guess, 1, table.place)
    codes, people = table.labels([column])
    if "" in people:
        text = table.body[column].iloc[int(np.argmax(codes == people.index("")))]
        raise table.refuse(column, text, "names nobody. Fill in the person on every row")
    spellings = Counter(person.casefold().rstrip(".") for person in people)
    if alike := [name for name, count in spellings.items() if count > 1]:
        faults.add("Names spelled in several ways, taken for several people", len(alike), repr(alike[0][:40]))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {
        person: Fixes(time_s[rows], degrees[rows], mode[rows], offset_s[rows])
        for person, rows in zip(people, groups, strict=True)
    }


def _axis(table: Table, settings: TraceData, axis: str) -> int:
    if name := getattr(settings, axis):
        return table.find(name, f"data.{axis}")
    found = table.with_role(axis)
    if not found:
        raise NoReadingsError(
            f"{table.place}: no {axis} among {listing(table.names)}. Name it in a header, or set data.{axis}"
        )
    if len(found) > 1:
        raise InputError(f"{table.place}: several columns hold a {axis}. Rename one, or set data.{axis}")
    return found[0]


def _column(table: Table, name: str | None, what: str) -> int | None:
    if name:
        return table.find(name, f"data.{what}")
    keys = [vocabulary.key(name) for name in table.names]
    for key in (word + suffix for word in _NAMES[what].split() for suffix in _SUFFIXES):
        if keys.count(key) > 1:
            raise InputError(f"{table.place}: two columns are called {key!r}. Rename one of them")
        if key in keys:
            distinct = len(table.texts(keys.index(key))[1])
            if key not in _VAGUE or distinct <= _MOST_BARE_IDS * len(table.body):
                return keys.index(key)
    return None


def _times(table: Table, settings: DataSettings) -> tuple[Doubles, Doubles]:
    """The times, and the local clock's offsets from them."""
    columns = find_time_columns(table, settings)
    if not columns:
        raise InputError(f"{table.place}: no time among {listing(table.names)}. Name it, or set data.time")
    time_s = settle([read_stamps(table, columns, msgspec.structs.replace(settings, timezone="UTC"))])[0]
    top = replace(table, body=table.body.iloc[:100], notes=[])
    in_utc = _on_clock(top, columns, settings, "UTC")
    offset_s = np.zeros(len(time_s))
    if (in_utc != _on_clock(top, columns, settings, "Asia/Tokyo")).any():  # so the file gives a zone
        offset_s[:] = np.nan
        with contextlib.suppress(InputError):  # several zones
            if not settings.timezone and (in_utc != _on_clock(top, columns, settings, None)).any():
                offset_s[:] = settle([read_stamps(table, columns, settings)])[0] - time_s
    return time_s.astype(np.float64), offset_s


def _on_clock(table: Table, columns: Sequence[int], settings: DataSettings, zone: str | None) -> Doubles:
    options = read_stamps(table, columns, msgspec.structs.replace(settings, timezone=zone)).options
    return next(iter(options.values())).astype(np.float64)
