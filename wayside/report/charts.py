"""The report's charts, as SVG drawn by matplotlib."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edge_agent.tasks.traffic import HORIZON
from wayside.report.summary import Report
from wayside.report.traffic import Scored

OURS, PLAIN, ALARM = "#0b62a4", "#8a8f98", "#c2361f"
OTHERS = (PLAIN, "#d98a1c", "#2f8f5b", "#8e5bb5", "#3c3c3c")
SHOWN_STEPS = 288
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # sensors' names are text
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str  # a data URL


def label(name: str) -> str:
    return (
        "Wayside"
        if name == "test"
        else name.replace("_", " ").capitalize().replace("of day", "of-day").replace("Time of", "Time-of")
    )


def draw_charts(report: Report, scored: Scored) -> list[Chart]:
    plots: list[tuple[str, Callable[[Axes, Report, Scored], str]]] = [
        ("Forecast against actual", _forecast),
        ("Learning curve", _learning),
        ("Error by horizon", _horizons),
        ("Error by device", _devices),
        ("Bytes", _bytes),
        ("Trust over time", _trust),
    ]
    charts = []
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        for title, plot in plots:
            figure = Figure(figsize=(5.6, 3.5))
            figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.86)
            axes = figure.add_subplot()
            if caption := plot(axes, report, scored):
                if axes.get_legend_handles_labels()[0]:
                    axes.legend(
                        loc="lower left",
                        bbox_to_anchor=(0, 1),
                        ncols=3,
                        borderaxespad=0.2,
                        fontsize=9,
                        columnspacing=1.2,
                    )
                picture = io.BytesIO()
                figure.savefig(
                    picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
                )
                charts.append(
                    Chart(
                        title,
                        caption,
                        "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode(),
                    )
                )
    return charts


def _mae(report: Report) -> str:
    return f"MAE ({report.unit})" if report.unit else "MAE"


def _forecast(axes: Axes, report: Report, scored: Scored) -> str:
    ahead, series = HORIZON // 2, scored.series
    steps = (scored.origins + ahead - 1)[-SHOWN_STEPS:]
    actual = np.ma.masked_invalid(series.values[steps])
    forecast = scored.forecast[-SHOWN_STEPS:, ahead - 1]
    covered = np.flatnonzero(actual.count(axis=0) >= 0.8 * actual.count(axis=0).max())
    by_swing = covered[np.argsort(actual[:, covered].std(axis=0).filled(0))]
    column = by_swing[int(0.75 * (len(by_swing) - 1))]
    times = series.times[steps] if series.dated else steps
    axes.plot(times, actual[:, column], color="#3c3c3c", linewidth=1, label="Actual")
    axes.plot(times, forecast[:, column], color=OURS, linewidth=1.6, label="Forecast")
    if series.dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(ylabel=report.unit or "Reading", xlabel="" if series.dated else "Time step")
    return (
        f"Sensor {series.sensors[column]}, {ahead * series.step_s / 60:g} minutes ahead, at the end of the test part. "
        "It was chosen for its swings (upper quartile), not for its error."
    )


def _learning(axes: Axes, report: Report, scored: Scored) -> str:
    if not report.learning_curve:
        return ""
    curve = report.learning_curve
    axes.plot(list(curve), list(curve.values()), color=OURS, label="Shared model")
    for promoted, name, marker, colour in ((True, "Promoted", "o", OURS), (False, "Held back", "x", ALARM)):
        if rounds := [
            trial.round for trial in report.trials if trial.promoted == promoted and trial.round in curve
        ]:
            axes.plot(rounds, [curve[n] for n in rounds], marker, color=colour, markersize=5, label=name)
    axes.set(xlabel="Round", ylabel=f"Validation {_mae(report)}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return (
        "On a fixed sample of each device's validation windows. Marks show the devices' votes on candidates."
    )


def _horizons(axes: Axes, report: Report, scored: Scored) -> str:
    minutes = np.arange(1, HORIZON + 1) * report.step_seconds / 60
    for (name, rows), colour in zip(report.by_horizon.items(), (OURS, *OTHERS), strict=False):
        axes.plot(
            minutes,
            [row["mae"] for row in rows],
            color=colour,
            linewidth=2.2 if name == "test" else 1.3,
            label=label(name),
        )
    axes.set(xlabel="Minutes ahead", ylabel=_mae(report), ylim=0)
    return "Test part, pooled over all sensors."


def _devices(axes: Axes, report: Report, scored: Scored) -> str:
    places = np.arange(1, report.devices + 1)
    axes.bar(places - 0.2, [one.test["mae"] for one in report.by_device], 0.4, color=OURS, label="Wayside")
    axes.bar(
        places + 0.2,
        [one.last_value["mae"] for one in report.by_device],
        0.4,
        color=PLAIN,
        label="Last value",
    )
    axes.set(xlabel="Device", ylabel=_mae(report))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    better = sum(one.test["mae"] < one.last_value["mae"] for one in report.by_device)
    return f"Test part. {better} of {report.devices} devices beat the last value."


def _bytes(axes: Axes, report: Report, scored: Scored) -> str:
    if not report.bytes_float32:
        return ""
    each = 1000 * report.devices * report.rounds
    ours = np.array([report.bytes_up, report.bytes_down]) / each
    for shift, sizes, colour, name in (
        (-0.2, ours, OURS, "Wayside"),
        (0.2, [report.bytes_float32 / each / 2] * 2, PLAIN, "Float32 weights"),
    ):
        axes.bar_label(axes.bar(np.arange(2) + shift, sizes, 0.4, color=colour, label=name), fmt="%.1f")
    axes.set(xticks=[0, 1], xticklabels=["Up", "Down"], ylabel="kB for each device and round")
    axes.margins(y=0.1)
    return "Wayside's figure counts every MQTT packet: the artifact, keys, shares, votes and signatures too."


def _trust(axes: Axes, report: Report, scored: Scored) -> str:
    history = [closed for closed in report.history if closed.trust]
    if not history:
        return ""
    rounds = [closed.round for closed in history]
    for hostile, name, colour in ((False, "Honest devices", OURS), (True, "Hostile devices", ALARM)):
        devices = [one.name for one in report.by_device if (one.name in report.hostile) == hostile]
        if devices:
            scores = [[closed.trust.get(device, np.nan) for device in devices] for closed in history]
            axes.plot(rounds, scores, color=colour, linewidth=1, alpha=max(0.2, len(devices) ** -0.4))
            axes.plot([], [], color=colour, label=name)
    axes.set(xlabel="Round", ylabel="Trust", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return f"One line a device. {len(report.quarantined)} in quarantine at the end."
