"""A heat map of the readings: sensors down, calendar time across. As text, and as a picture."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Doubles, Flags, Floats
from fleet_core.errors import InputError
from wayside.inspection.text import printable

SHADES = " .:+#"
LEGEND = "# over 95% present, + over 2/3, : over 1/3, . some, blank none, ! mostly stuck or implausible"
_MISSING, _SUSPECT = "#d9d9d9", "#e6262e"


@dataclass(frozen=True)
class Tiles:
    """Each array is (groups of sensors, stretches of time)."""

    labels: list[str]
    coverage: Doubles
    suspect: Doubles  # share of the readings
    level: Doubles  # mean reading, as a share of each sensor's usual highest; NaN without readings


def tile(series: Series, suspect: Flags, rows: int, columns: int) -> Tiles:
    """At most `rows` by `columns` tiles. Days that the series leaves out take their room."""
    steps = (series.times - series.times[0]).astype(np.int64) // series.step_s
    span, count = int(steps[-1]) + 1, len(series.sensors)
    each, day = -(-span // columns), DAY_S // series.step_s
    if each * 6 > day:  # whole days, or the daily cycle would beat against the tiles
        each = -(-each // day) * day
    column_of, widths = steps // each, np.bincount(np.arange(span) // each)
    firsts = np.arange(0, count, -(-count // rows))
    starts = np.flatnonzero(np.diff(column_of, prepend=-1))

    def total(cells: Flags | Floats) -> Doubles:
        sums = np.zeros((len(firsts), len(widths)))
        by_time = np.add.reduceat(cells, starts, axis=0, dtype=np.float64)
        sums[:, column_of[starts]] = np.add.reduceat(by_time, firsts, axis=1).T
        return sums

    filled = np.nan_to_num(series.values)
    highest = np.quantile(filled[:: max(1, len(filled) // 4999)], 0.99, axis=0)
    highest = np.where(highest > 0, highest, np.maximum(filled.max(axis=0), 1e-9))
    present, sizes = total(~np.isnan(series.values)), np.diff(firsts, append=count)
    labels = [
        printable(series.sensors[first][:18]) + (f" +{size - 1}" if size > 1 else "")
        for first, size in zip(firsts, sizes, strict=True)
    ]
    return Tiles(
        labels,
        present / np.outer(sizes, widths),
        total(suspect) / np.maximum(present, 1),
        total(filled / highest) / np.where(present, present, np.nan),
    )


def as_text(series: Series, suspect: Flags, rows: int = 16, columns: int = 74) -> list[str]:
    tiles = tile(series, suspect, rows, columns)
    marks = np.array(list(SHADES))[np.searchsorted([0, 1 / 3, 2 / 3, 0.95], tiles.coverage)]
    marks[tiles.suspect > 0.5] = "!"
    margin = max(map(len, tiles.labels))
    lines = [f"{label:>{margin}} |{''.join(row)}|" for label, row in zip(tiles.labels, marks, strict=True)]
    if series.dated:
        first, last = (str(time)[:10] for time in series.times[[0, -1]])
        lines.append(f"{'':{margin}} {first} {last:>{max(0, marks.shape[1] - 9)}}")
    return [*lines, LEGEND]


def save_picture(series: Series, suspect: Flags, path: Path) -> None:
    try:
        from matplotlib import colormaps, dates
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch
    except ImportError:
        raise InputError("--heatmap needs the data extra: pip install '.[data]'") from None
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--heatmap {path}: end the name in .png, .svg or .pdf")

    tiles = tile(series, suspect, 400, 1100)
    rows = len(tiles.labels)
    start = float(series.times[0].astype(np.int64)) / DAY_S if series.dated else 0
    days = (float((series.times[-1] - series.times[0]).astype(np.int64)) + series.step_s) / DAY_S
    extent = (start, start + days, rows - 0.5, -0.5)
    figure = Figure(figsize=(12, min(8, 2.4 + 0.2 * rows)), layout="constrained")
    axes = figure.subplots()
    colours = colormaps["viridis"].with_extremes(bad=_MISSING)
    image = axes.imshow(
        100 * tiles.level, colours, vmin=0, vmax=100, aspect="auto", interpolation="nearest", extent=extent
    )
    flagged = np.where(tiles.suspect > 0, 1, np.nan)
    axes.imshow(flagged, ListedColormap([_SUSPECT]), aspect="auto", interpolation="nearest", extent=extent)
    ticks = range(0, rows, -(-rows // 30))
    axes.set_yticks(ticks, [tiles.labels[row] for row in ticks], fontsize=8, parse_math=False)
    if series.dated:
        axes.xaxis_date()
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    else:
        axes.set_xlabel("days from the first reading")
    axes.set_ylabel("sensor")
    figure.colorbar(image, label=f"{series.quantity or 'reading'}, % of sensor's peak", pad=0.01)
    keys = [Patch(color=_MISSING, label="no reading"), Patch(color=_SUSPECT, label="stuck or implausible")]
    figure.legend(handles=keys, loc="outside upper left", ncols=2, frameon=False)
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # a name in a script that the font lacks shows as boxes
            figure.savefig(path, dpi=120)
    except OSError as error:
        raise InputError(f"--heatmap {path}: {error.strerror}. Check the folder") from None
