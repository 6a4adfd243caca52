"""Reads the roads that traces are matched to: an OpenStreetMap extract, or a list of edges."""

import re
from pathlib import Path

import numpy as np

from edge_agent.intake import cells
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import Table, listing
from edge_agent.tasks.map_matching import columns, sparsetaxi
from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Doubles, Flags
from fleet_core.errors import InputError
from fleet_core.roads.geometry import offsets
from fleet_core.roads.network import Roads, build_roads

_LINE = re.compile(r"\s*LINESTRING\s*\(([-+\d.,\se]+)\)\s*", re.IGNORECASE)
_ONE_WAY = dict.fromkeys(("1", "yes", "true", "y", "t"), True) | dict.fromkeys(
    ("0", "no", "false", "n", "f", ""), False
)


def is_map(path: Path) -> bool:
    """Whether it is OpenStreetMap's."""
    return path.name.lower().endswith((".pbf", ".osm", ".osm.gz", ".osm.bz2"))


def read_streets(path: Path, settings: DataSettings | None = None) -> Streets:
    if is_map(path):
        from fleet_core.roads.osm import read_roads

        roads = read_roads(path)
    elif path.is_dir():
        roads = sparsetaxi.read_map(path)
    else:
        settings = settings or DataSettings()
        roads = _edge_list(next(columns.tables([path], settings)), settings)
    try:
        return Streets(roads)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _edge_list(table: Table, settings: DataSettings) -> Roads:
    """A row is a two-way street, unless `oneway` says otherwise. Ends meet by their ids, or else by position."""
    lines = _lines(table, settings)
    ends = np.array([line[[0, -1]] for line in lines]).reshape(-1, 2)
    named = [columns.optional(table, side) for side in ("from", "to")]
    labels = [table.labels([column]) for column in named if column is not None]
    keys = (
        np.stack([np.array(ids)[codes] for codes, ids in labels], 1).ravel()
        if len(labels) == 2
        else ends.round(7)
    )
    _, first, junction = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    junction = junction.reshape(-1, 2)

    two_way = np.flatnonzero(~_one_way(table))
    row = np.r_[np.arange(len(lines)), two_way]
    pairs = np.concatenate([junction, junction[two_way, ::-1]])
    lines += [lines[each][::-1] for each in two_way]
    # A list may give both directions of a two-way street as rows of their own.
    middles = np.array([line.mean(axis=0) for line in lines]).round(6)
    keep = np.sort(np.unique(np.column_stack([pairs, middles]), axis=0, return_index=True)[1])
    lines, row = [lines[each] for each in keep], row[keep]
    name = columns.optional(table, "name")
    return build_roads(
        ends[first],
        *pairs[keep].T,
        speed_kmh=_speeds(table, settings)[row],
        names=None if name is None else list(map(cells.tidy, table.body[name].iloc[row])),
        way=row + 1,
        forward=keep < len(table.body),
        shapes=(offsets([len(line) for line in lines]), np.concatenate(lines)),
    )


def _lines(table: Table, settings: DataSettings) -> list[Doubles]:
    if (column := columns.optional(table, "geometry")) is not None:
        return [_line(table, column, text) for text in table.body[column]]
    tails = columns.positions(table, settings, ("from", "start", "source", "u", "1"))
    heads = columns.positions(table, settings, ("to", "end", "target", "v", "2"))
    if tails is None or heads is None:
        raise InputError(
            f"{table.place}: no edges among {listing(table.names)}. "
            "Give from_lat, from_lon, to_lat and to_lon, or a geometry column of WKT lines"
        )
    if (blank := np.isnan(tails + heads).any(axis=1)).any():
        raise InputError(
            f"{table.place}, line {table.body.index[int(blank.argmax())]}: an end has no position. Add it"
        )
    return list(np.stack([tails, heads], axis=1))


def _line(table: Table, column: int, text: str) -> Doubles:
    match = _LINE.fullmatch(text)
    try:
        points = np.array([point.split() for point in match[1].split(",")] if match else [], np.float64)
    except ValueError:
        points = np.empty(0)
    if points.shape[1:] != (2,) or len(points) < 2 or (np.abs(points) > [180, 90]).any():
        raise table.refuse(column, text, "is not a line in degrees. Write LINESTRING (lon lat, lon lat)")
    return points[:, ::-1]


def _one_way(table: Table) -> Flags:
    if (column := columns.optional(table, "oneway")) is None:
        return np.zeros(len(table.body), bool)
    codes, texts = table.texts(column)
    plain = [text.strip().lower().removesuffix(".0") for text in texts]
    for text, word in zip(texts, plain, strict=True):
        if word not in _ONE_WAY:
            raise table.refuse(column, text, "is neither yes nor no. Mend the cell")
    return np.array([_ONE_WAY[word] for word in plain])[codes]


def _speeds(table: Table, settings: DataSettings) -> Doubles:
    if (column := columns.optional(table, "speed")) is None:
        return np.full(len(table.body), 40.0)
    speeds = read_numbers(table, [column], settings)[:, 0] * (1.609344 if "mph" in table.names[column] else 1)
    return np.where(speeds > 0, np.clip(speeds, 3, 160), 40.0)
