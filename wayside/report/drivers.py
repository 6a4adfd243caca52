"""The report's charts of what drove the forecasts, for models that put out their attention weights."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.drivers import Drivers
from fleet_core.arrays import Floats
from wayside.report.drawing import OURS, Chart, draw

KINDS = {
    "recent": ("Own readings", OURS),
    "usual": ("Usual day", "#2f8f5b"),
    "week": ("Week, latest day", "#8cc5a2"),
    "clock": ("Time and day", "#8a8f98"),
    "outside": ("Weather, events", "#8e5bb5"),
    "surroundings": ("Surroundings", "#f0c27a"),
    "neighbour": ("Neighbours", "#d9731c"),
}
CAVEAT = "Attention shows where the model looked, and proves no cause."


def driver_charts(drivers: Sequence[Drivers | None], series: Series, sensor: str) -> list[Chart]:
    """`drivers` has an entry for each device, and `sensor` is the one whose forecast the report shows."""
    known = [one for one in drivers if one]
    charts = [
        draw("What drove this forecast", partial(_over_time, one, series, sensor))
        for one in known
        if sensor in one.neighbours
    ]
    charts += [draw("What drove all forecasts", partial(_overall, known))] if known else []
    return [chart for chart in charts if chart]


def _by_kind(kinds: tuple[str, ...], weights: Floats) -> dict[str, Floats]:
    """Sums `weights` (..., positions) over the positions of each kind that got any."""
    sums = {kind: weights[..., np.array(kinds) == kind].sum(axis=-1) for kind in dict.fromkeys(kinds)}
    return {kind: total for kind, total in sums.items() if total.any()}


def _over_time(drivers: Drivers, series: Series, sensor: str, axes: Axes) -> str:
    weights = drivers.weights[list(drivers.neighbours).index(sensor)]
    shares = _by_kind(drivers.kinds, 100 * weights)
    labels, colours = zip(*(KINDS.get(kind, (kind, "#3c3c3c")) for kind in shares), strict=True)
    times = series.times[drivers.origins] if series.dated else drivers.origins
    axes.stackplot(times, *shares.values(), labels=labels, colors=colours, linewidth=0)
    if series.dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(ylabel="Attention (%)", ylim=(0, 100), xlabel="" if series.dated else "Time step")
    axes.margins(x=0)
    axes.figure.subplots_adjust(top=0.8)
    caption = f"Sensor {sensor}, by the time at which each forecast was made."
    if names := drivers.neighbours[sensor]:
        means = weights[:, np.array(drivers.kinds) == "neighbour"].mean(axis=0)[: len(names)]
        caption += (
            f" Of its neighbours, {names[int(means.argmax())]} got the most: {means.max():.0%} on average."
        )
    return f"{caption} {CAVEAT}"


def _overall(drivers: Sequence[Drivers], axes: Axes) -> str:
    weights = np.concatenate([one.weights for one in drivers])
    shares = _by_kind(drivers[0].kinds, 100 * weights.mean(axis=(0, 1)))
    # A kind with many positions gets much of the weight even from a model that has no preference.
    even = (weights > 0) / np.count_nonzero(weights, axis=2, keepdims=True).clip(1)
    evenly = _by_kind(drivers[0].kinds, (100 * even.mean(axis=(0, 1))).astype(np.float32))
    labels, colours = zip(*(KINDS.get(kind, (kind, "#3c3c3c")) for kind in shares), strict=True)
    rows = [f"{name}: {share:.0f}%" for name, share in zip(labels, shares.values(), strict=True)]
    axes.barh(rows, list(shares.values()), color=colours)
    axes.plot([evenly[kind] for kind in shares], rows, "|", color="#1d2329", markersize=22)
    axes.set(xlabel="Mean attention (%)")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.figure.subplots_adjust(left=0.32, top=0.95)
    return (
        f"All sensors, over the last {len(drivers[0].origins)} steps of the test part. "
        "The marks show what each would get if all the model's positions weighed the same."
    )
