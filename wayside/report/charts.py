"""The traffic report's charts."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from edge_agent.tasks.traffic import HORIZON
from wayside.report.drawing import OTHERS, OURS, PLAIN, Chart, draw, label
from wayside.report.round_charts import plot_bytes, plot_learning, plot_trust
from wayside.report.summary import TrafficReport
from wayside.report.traffic import Scored

SHOWN_STEPS = 288


def draw_charts(report: TrafficReport, scored: Scored) -> list[Chart]:
    charts = [
        draw("Forecast against actual", partial(_forecast, report=report, scored=scored)),
        draw("Learning curve", partial(plot_learning, report=report, error=_mae(report))),
        draw("Error by horizon", partial(_horizons, report=report, scored=scored)),
        draw("Error by device", partial(_devices, report=report, scored=scored)),
        draw("Bytes", partial(plot_bytes, report=report)),
        draw("Trust over time", partial(plot_trust, report=report)),
    ]
    return [chart for chart in charts if chart]


def _mae(report: TrafficReport) -> str:
    return f"MAE ({report.unit})" if report.unit else "MAE"


def _forecast(axes: Axes, report: TrafficReport, scored: Scored) -> str:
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


def _horizons(axes: Axes, report: TrafficReport, scored: Scored) -> str:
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


def _devices(axes: Axes, report: TrafficReport, scored: Scored) -> str:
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
