"""Reads GeoLife's files (Zheng et al. 2008): tracks as .plt, and labels.txt beside a person's Trajectory folder."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from edge_agent.intake.files import Source
from edge_agent.intake.formats import read_table
from edge_agent.intake.settings import DAY_S, DataSettings
from edge_agent.intake.stamps import read_stamps, settle
from edge_agent.intake.table import NoReadingsError
from edge_agent.intake.traces.trace import MODES, UNLABELLED, Faults, Fixes, mode_named
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError

HEADER_LINES = 6
DAYS_TO_1970 = 25_569

_NUMBER = rb" *([-+]?\d{1,4}(?:\.\d+)?(?:[eE]-\d+)?) *"
_POINT = re.compile(
    _NUMBER + b"," + _NUMBER + rb",(?:[^,]*,){3} *(\d{4})[-/](\d\d?)[-/](\d\d?), *(\d\d?):(\d\d):(\d\d)[\s,]*"
)
_LABEL = re.compile(r"\s*" + r"(\d{4})[-/](\d\d?)[-/](\d\d?) (\d\d?):(\d\d):(\d\d)\s+" * 2 + r"(\w+)\s*")


@dataclass(frozen=True)
class Labels:
    span_s: Doubles  # (n, 2) from and to, both included
    mode: Indices  # (n,)
    place: str


def read_plt(source: Source, faults: Faults) -> Fixes:
    """The count of days parses several times faster than date and time, so it serves wherever it agrees with them."""
    lines = source.data.removeprefix(b"\xef\xbb\xbf").rstrip().splitlines()
    first = next((n for n, line in enumerate(lines[:HEADER_LINES]) if _POINT.fullmatch(line)), HEADER_LINES)
    lines = lines[first:]
    if not lines:
        faults.add("Files without points", 1, source.place)
        return Fixes(np.empty(0), np.empty((0, 2)))
    try:
        rows = np.loadtxt(
            io.BytesIO(b"\n".join(lines)), delimiter=",", usecols=(0, 1, 4), ndmin=2, comments=None
        )
        time_s = np.round((rows[:, 2] - DAYS_TO_1970) * DAY_S)
        checked = (0, len(rows) // 3, len(rows) // 2, -1)
        if len(rows) == len(lines) and all(_point(lines[n])[2] == time_s[n] for n in checked):
            return Fixes(time_s, rows[:, :2])
    except ValueError:
        pass
    rows = np.array([_point(line) for line in lines])
    bad = np.isnan(rows[:, 2]) & np.array([bool(line.strip()) for line in lines])
    place = f"{source.place}, line {first + int(bad.argmax()) + 1}"
    if bad.sum() > max(len(lines) // 10, 1):
        raise InputError(
            f"{place}: not a GeoLife point. Write lat,lon,0,altitude,days,YYYY-MM-DD,HH:MM:SS, or remove the file"
        )
    faults.add("Lines that are no point, left out", bad.sum(), place)
    rows = rows[~np.isnan(rows[:, 2])]
    return Fixes(rows[:, 2], rows[:, :2])


def _point(line: bytes) -> tuple[float, float, float]:
    match = _POINT.fullmatch(line)
    return (float(match[1]), float(match[2]), _unix_s(match.groups()[2:])) if match else (np.nan,) * 3


def _unix_s(parts: tuple[str | bytes, ...]) -> float:
    year, month, day, hour, minute, second = map(int, parts)
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan


def read_labels(sources: Iterable[Source], settings: DataSettings, faults: Faults) -> Labels:
    each = [_labels(source, settings, faults) for source in sources]
    return Labels(
        np.concatenate([one.span_s for one in each]),
        np.concatenate([one.mode for one in each]),
        each[0].place,
    )


def _labels(source: Source, settings: DataSettings, faults: Faults) -> Labels:
    lines = source.data.decode("utf-8-sig", "replace").strip().splitlines()
    found = [_LABEL.fullmatch(line) for line in lines]
    if all(found[1:]) and not (found and not found[0] and re.search(r"\d", lines[0])):
        rows = [match.groups() for match in found if match]
        span_s = np.array([(_unix_s(row[:6]), _unix_s(row[6:12])) for row in rows]).reshape(-1, 2)
        names = [row[12] for row in rows]
    else:
        span_s, names = _as_table(source, settings)
    mode, forward = np.array([mode_named(name) for name in names], np.int64), span_s[:, 0] <= span_s[:, 1]
    faults.add("Labels with impossible times, left out", (~forward).sum(), source.place)
    if others := [name for name, own in zip(names, mode, strict=True) if own == UNLABELLED]:
        faults.add("Labels of other modes, left out", len(others), f"{others[0][:30]!r} in {source.place}")
    return Labels(span_s[forward], mode[forward], source.place)


def _as_table(source: Source, settings: DataSettings) -> tuple[Doubles, list[str]]:
    """As a spreadsheet saves it again."""
    try:
        table = read_table(source, settings)
    except NoReadingsError:
        table = None
    if not table or table.width != 3:
        raise InputError(f"{source.place}: not a list of labels. Give start, end and mode, with tabs between")
    ends = settle([read_stamps(table, [column], settings) for column in (0, 1)])
    return np.column_stack(ends).astype(np.float64), table.body[2].tolist()


def labelled(time_s: Doubles, labels: Labels, faults: Faults) -> tuple[NDArray[np.int8], Indices]:
    """Each point's mode and leg. Where labels disagree nobody knows which is right, so there is none."""
    first, beyond = (
        np.searchsorted(time_s, labels.span_s[:, 0]),
        np.searchsorted(time_s, labels.span_s[:, 1], "right"),
    )
    faults.add("Labels that cover no point", (first == beyond).sum(), labels.place)
    said, leg = np.zeros(len(time_s), np.uint8), np.full(len(time_s), -1)
    for label in np.argsort(first - beyond, kind="stable"):  # shorter ones last, so that they keep their legs
        points = slice(first[label], beyond[label])
        said[points] |= np.uint8(1 << (labels.mode[label] + 1))
        leg[points] = label
    meaning = np.full(2 << len(MODES), UNLABELLED, np.int8)
    meaning[2 << np.arange(len(MODES))] = np.arange(len(MODES))
    disputed = ((said & (said - np.uint8(1))) > 0) & ~np.isin(time_s, labels.span_s)
    faults.add("Points under labels that disagree, left unlabelled", disputed.sum(), labels.place)
    mode = meaning[said]
    return mode, np.where(mode == UNLABELLED, -1, leg)
