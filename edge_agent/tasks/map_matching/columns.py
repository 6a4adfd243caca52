"""Finds and reads the columns of trace, tower, route and road tables: ids, times and positions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.files import open_sources
from edge_agent.intake.formats import read_table
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.stamps import find_time_columns, read_stamps, settle
from edge_agent.intake.table import Table, listing
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError

# For each column, its names from the most to the least telling. "id" and the like may follow any of them.
NAMES = {
    "subscriber": "subscriber msisdn phone imsi user person device vehicle",
    "trip": "trip trace route journey track trajectory",
    "tower": "tower cell cgi ecgi eci ci cid site basestation station antenna",
    "area": "area lac tac",
    "from": "from source u start tail fromnode",
    "to": "to target v end head tonode",
    "speed": "speedkmh speed maxspeed speedkph",
    "oneway": "oneway",
    "geometry": "geometry wkt geom",
    "name": "name street",
}
_SUFFIXES = ("", "id", "no", "nr", "number", "code", "name")
_SCIENTIFIC = re.compile(r"\d[.,](\d+)[eE]\+(\d\d)")


def tables(paths: Sequence[Path], settings: DataSettings) -> Iterator[Table]:
    for source in open_sources(paths):
        table = read_table(source, settings)
        if not table.header:
            raise InputError(f"{table.place}: no header. Name the columns in the first row")
        yield table


def optional(table: Table, what: str) -> int | None:
    keys = [vocabulary.key(vocabulary.without_unit(name)) for name in table.names]
    for name in NAMES[what].split():
        for suffix in _SUFFIXES:
            if keys.count(name + suffix) > 1:
                raise InputError(
                    f"{table.place}: two columns are called {name + suffix!r}. Rename one of them"
                )
            if name + suffix in keys:
                return keys.index(name + suffix)
    return None


def required(table: Table, what: str, unless: int | None = None) -> int:
    """`unless` is a column to make do with."""
    column = optional(table, what)
    column = unless if column is None else column
    if column is None:
        raise InputError(f"{table.place}: no {what} column among {listing(table.names)}. Name one {what!r}")
    return column


def bare_id(table: Table) -> int | None:
    return next(iter(table.matches("id")), None)


def positions(table: Table, settings: DataSettings, prefixes: Sequence[str] = ("",)) -> Doubles | None:
    """(rows, 2) latitude and longitude, NaN where blank. None if the table has no such columns."""
    for prefix in prefixes:
        words = [vocabulary.words(name) for name in table.names]
        rest = tuple(" ".join(w for w in own if w != prefix) if prefix in ("", *own) else "" for own in words)
        named = replace(table, header=rest)
        columns = named.with_role("latitude")[:1] + named.with_role("longitude")[:1]
        if len(columns) == 2:
            break
    else:
        return None
    degrees = read_numbers(table, columns, settings)
    for axis, limit in enumerate((90, 180)):
        if (wrong := np.abs(degrees[:, axis]) > limit).any():
            text = table.body[columns[axis]].iloc[int(wrong.argmax())]
            raise table.refuse(columns[axis], text, f"is not from -{limit} to {limit} degrees. Give WGS 84")
    return degrees


def seconds(table: Table, settings: DataSettings) -> Doubles:
    """Times with an offset, and Unix times, are put on one clock: UTC, unless `data.timezone` names another."""
    settings = msgspec.structs.replace(settings, timezone=settings.timezone or "UTC")
    found = find_time_columns(table, settings)
    if not found:
        raise InputError(f"{table.place}: no time column among {listing(table.names)}. Name one 'time'")
    return settle([read_stamps(table, found, settings)])[0].astype(np.float64)


def subscribers(table: Table, column: int) -> tuple[Indices, list[str]]:
    """Like `Table.labels`, with "" for a blank. Rounded numbers would merge people, so they are refused."""
    for text in table.texts(column)[1]:
        if (match := _SCIENTIFIC.fullmatch(text.strip())) and len(match[1]) < int(match[2]):
            raise table.refuse(column, text, "was rounded by a spreadsheet. Export the ids again, as text")
    codes, labels = table.labels([column])
    return codes, ["" if label.lower() in cells.BLANKS else label for label in labels]
