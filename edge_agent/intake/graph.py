"""How close sensors are to each other, from a matrix, an edge list or positions."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.benchmarks import load_array
from edge_agent.intake.closeness import closeness, is_metric
from edge_agent.intake.files import Source, open_sources
from edge_agent.intake.formats import format_of, read_table
from edge_agent.intake.layout import is_counter
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import NoReadingsError, Table, as_id, listing
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.errors import InputError

MAX_SENSORS = 8_000
EARTH_RADIUS_M = 6_371_000

_FROM = {"from", "source", "src", "origin", "upstream", "von", "u", "start"}
_TO = {"to", "target", "dst", "destination", "downstream", "nach", "v", "end"}
_DISTANCE = {"distance", "dist", "cost", "length", "km", "m", "metres", "meters", "miles", "entfernung"}
_WEIGHT = {"weight", "similarity", "closeness", "gewicht"}


def read_graph(path: Path, sensors: Sequence[str], settings: DataSettings | None = None) -> Floats:
    """(N, N) non-negative closeness, 0 on the diagonal and for unrelated or unlisted sensors.

    Of `settings`, only `graph_kind`, `encoding` and `decimal` apply.
    """
    given = settings or DataSettings()
    own = DataSettings(graph_kind=given.graph_kind, encoding=given.encoding, decimal=given.decimal)
    if len(sensors) > MAX_SENSORS:
        raise InputError(
            f"{path}: a graph is limited to {MAX_SENSORS:,} sensors. Leave it out; it is optional"
        )
    if path.is_dir():
        raise InputError(f"{path}: a folder. Give the graph as one file")
    source = next(open_sources([path]))
    if format_of(source) == "arrays":
        weights = _from_matrix(load_array(source).astype(np.float64), None, sensors, source.place, own)
    else:
        weights = _from_table(_read_table(source, own), sensors, own)
    np.fill_diagonal(weights, 0)
    return weights.astype(np.float32)


def _read_table(source: Source, settings: DataSettings) -> Table:
    try:
        return read_table(source, settings)
    except NoReadingsError:  # an edge list may hold names and nothing else
        table = read_table(source, msgspec.structs.replace(settings, header=False))
    headed = table.under_first_row()
    return headed if _named(headed, _FROM) and _named(headed, _TO) and len(headed.body) else table


def _from_table(table: Table, sensors: Sequence[str], settings: DataSettings) -> Doubles:
    degrees = table.with_role("latitude")[:1] + table.with_role("longitude")[:1]
    plane = _named(table, {"x", "easting"})[:1] + _named(table, {"y", "northing"})[:1]
    ends = _named(table, _FROM)[:1] + _named(table, _TO)[:1]
    if len(ends) == 2:
        return _from_edges(table, ends, sensors, settings)
    if len(degrees) == 2 or len(plane) == 2:
        return _from_positions(
            table, degrees if len(degrees) == 2 else plane, len(degrees) == 2, sensors, settings
        )
    narrow = table.width in (2, 3) and not len(table.body) == table.width == len(sensors)
    if narrow and all(np.isin(table.labels([column])[1], sensors).mean() > 0.5 for column in (0, 1)):
        return _from_edges(table, [0, 1], sensors, settings)
    return _from_square(table, sensors, settings)


def _from_square(table: Table, sensors: Sequence[str], settings: DataSettings) -> Doubles:
    """A matrix, perhaps with ids along its top, its side or both."""
    top, side = [as_id(text) for text in table.body.iloc[0]], [as_id(text) for text in table.body[0]]
    both = len(side) != len(sensors) and sorted(top[1:]) == sorted(side[1:]) and set(top[1:]) & set(sensors)
    if table.header is None and _are_ids(top[1:]) and (len(side) == table.width + 1 or not top[0] or both):
        table, side = table.under_first_row(), side[1:]
    labelled = table.width == len(side) + 1 and _are_ids(side)
    ids = list(table.header[labelled:]) if table.header else None
    if len(table.body) + labelled != table.width:
        raise InputError(
            f"{table.place}: {len(table.body)} rows of {table.width} columns, for {len(sensors)} sensors. "
            "Give a square matrix, an edge list (from, to, distance) or positions (id, latitude, longitude)"
        )
    matrix = read_numbers(table, range(labelled, table.width), _with_infinity(settings))
    if labelled:
        if ids and sorted(ids) == sorted(side):
            matrix = matrix[:, [ids.index(label) for label in side]]
        elif ids or not (is_counter(table, 0) or set(side) & set(sensors)):
            raise InputError(
                f"{table.place}: the rows and columns do not name the same sensors. Give a square matrix"
            )
        ids = side
    return _from_matrix(matrix, ids, sensors, table.place, settings)


def _from_matrix(
    matrix: Doubles, ids: Sequence[str] | None, sensors: Sequence[str], place: str, settings: DataSettings
) -> Doubles:
    if (
        matrix.ndim != 2
        or matrix.shape[0] != matrix.shape[1]
        or (ids is None and len(matrix) != len(sensors))
    ):
        raise InputError(
            f"{place}: the matrix is {' x '.join(map(str, matrix.shape))}, but the data has {len(sensors)} "
            "sensors. Give a row and a column for each, in the data's order or with their ids"
        )
    _check_not_negative(matrix, place)
    matrix = np.where(np.isfinite(matrix), matrix, np.nan)
    others = matrix[~np.eye(len(matrix), dtype=bool)]
    kind = settings.graph_kind
    if kind is None and ((np.diag(matrix) > 0).all() or not (others > 1).any()):
        # No distance to oneself is above 0. Distances under 1 everywhere, though, look just like weights.
        if (
            not np.nan_to_num(np.diag(matrix)).any()
            and len(matrix) > 3
            and (others > 0).all()
            and is_metric(matrix)
        ):
            raise InputError(
                f"{place}: may hold weights or short distances. Set data.graph_kind to one of them"
            )
        kind = "weights"
    if kind != "weights" and (others == 0).mean() > 0.25:  # then 0 stands for no link
        matrix = np.where(matrix == 0, np.nan, matrix)
    weights = np.nan_to_num(matrix) if kind == "weights" else closeness(matrix)
    if ids is None:
        return weights
    found = _match(ids, sensors, place)
    placed = np.zeros((len(sensors), len(sensors)))
    placed[np.ix_(found[found >= 0], found[found >= 0])] = weights[np.ix_(found >= 0, found >= 0)]
    return placed


def _from_edges(table: Table, ends: Sequence[int], sensors: Sequence[str], settings: DataSettings) -> Doubles:
    """Links keep their direction."""
    (tails, tail_ids), (heads, head_ids) = table.labels(ends[:1]), table.labels(ends[1:])
    found = _match(tail_ids + head_ids, sensors, table.place)
    tails, heads = found[tails], found[len(tail_ids) + heads]
    rest = [c for c in range(table.width) if c not in ends and table.kinds[c] == "number"]
    distances, weights = ([c for c in _named(table, words) if c in rest] for words in (_DISTANCE, _WEIGHT))
    rest = [column for column in rest if column > max(ends)]
    columns = (distances + weights if settings.graph_kind == "distances" else weights + distances) or rest
    values = (
        read_numbers(table, columns[:1], _with_infinity(settings))[:, 0] if columns else np.ones(len(tails))
    )
    _check_not_negative(values, table.place)
    kind = settings.graph_kind or (
        "weights" if weights or not columns else "distances" if distances else None
    )
    kind = kind or ("distances" if (values > 1).any() else "weights")
    known = (tails >= 0) & (heads >= 0)
    matrix = np.full((len(sensors), len(sensors)), np.nan)
    (np.fmax if kind == "weights" else np.fmin).at(matrix, (tails[known], heads[known]), values[known])
    return np.nan_to_num(matrix) if kind == "weights" else closeness(matrix)


def _from_positions(
    table: Table, axes: Sequence[int], in_degrees: bool, sensors: Sequence[str], settings: DataSettings
) -> Doubles:
    """A sensor listed several times, once for each lane say, lies at the mean of its positions."""
    points = read_numbers(table, axes, _for_degrees(table, axes, settings) if in_degrees else settings)
    if in_degrees:
        if (wrong := np.abs(points) > (90, 180)).any():
            row, axis = np.argwhere(wrong)[0]
            text = table.body[axes[axis]].iloc[row]
            raise table.refuse(axes[axis], text, "is out of range. Give degrees, or call the columns x and y")
        points[(points == 0).all(axis=1)] = np.nan  # how databases write "unknown"
        latitude, longitude = np.radians(points).T
        ring = np.cos(latitude)
        points = EARTH_RADIUS_M * np.stack(
            [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1
        )
    candidates = [column for column in range(table.width) if column not in axes]
    column = max(
        candidates,
        key=lambda c: (len(set(table.labels([c])[1]) & set(sensors)), table.roles[c] == "sensor"),
        default=None,
    )
    if column is None or (_are_numbered(sensors) and not set(table.labels([column])[1]) & set(sensors)):
        if len(points) != len(sensors):
            raise InputError(
                f"{table.place}: {len(points)} positions for {len(sensors)} sensors. Add a column of ids"
            )
        owners = np.arange(len(sensors))
    else:
        codes, ids = table.labels([column])
        owners = _match(ids, sensors, table.place)[codes]
    known = (owners >= 0) & ~np.isnan(points).any(axis=1)
    if not known.any():
        raise InputError(f"{table.place}: no sensor of the data has a position. Fill in both coordinates")
    counts = np.bincount(owners[known], minlength=len(sensors))
    squares = np.zeros((len(sensors), len(sensors)))
    for axis_values in points[known].T:
        mean = np.bincount(owners[known], axis_values, len(sensors)) / np.where(counts, counts, np.nan)
        squares += np.square(mean[:, None] - mean)
    return closeness(np.sqrt(squares))


def _match(ids: Sequence[str], sensors: Sequence[str], place: str) -> Indices:
    """The sensor of each id, or -1. Letter case and leading zeros, which spreadsheets drop, do not matter."""
    exact = {name: index for index, name in enumerate(sensors)}
    loose = {name.casefold().lstrip("0"): index for name, index in exact.items()}
    found = np.array(
        [exact.get(name, loose.get(name.casefold().lstrip("0"), -1)) if name else -1 for name in ids]
    )
    if (found < 0).all() and all(name.isdecimal() for name in ids):
        places = np.array([min(int(name), len(sensors)) for name in ids])
        if places.min() == 0 and places.max() < len(sensors):
            return places
    if (_are_numbered(sensors) and found.min() < 0) or found.max() < 0:
        strangers = [name for name, index in zip(ids, found, strict=True) if index < 0]
        raise InputError(
            f"{place}: names sensors such as {listing(strangers[:3])}, but the data's {len(sensors)} "
            f"sensors are {listing(sensors, 3)}. Use the same ids in both"
        )
    return found


def _are_ids(texts: Sequence[str]) -> bool:
    return len(set(texts)) == len(texts) and not any(
        re.fullmatch(r"\d*[.,]\d+([eE].*)?", text) for text in texts
    )


def _are_numbered(sensors: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(sensors))


def _named(table: Table, words: set[str]) -> list[int]:
    return [
        column for column, name in enumerate(table.header or ()) if words.intersection(vocabulary.words(name))
    ]


def _with_infinity(settings: DataSettings) -> DataSettings:
    return msgspec.structs.replace(settings, missing=("inf", "infinity"))


def _for_degrees(table: Table, axes: Sequence[int], settings: DataSettings) -> DataSettings:
    """Degrees have no thousands, so whichever mark they hold is the decimal one."""
    comma = any("," in text for column in axes for text in table.texts(column)[1])
    return msgspec.structs.replace(settings, decimal="comma" if comma else "point")


def _check_not_negative(values: Doubles, place: str) -> None:
    if (values < 0).any():
        row = np.argwhere(values < 0)[0][0] + 1
        raise InputError(
            f"{place}: data row {row} has a negative weight or distance. Leave it empty for no link"
        )
