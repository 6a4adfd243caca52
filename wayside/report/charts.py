"""The traffic report's charts."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from edge_agent.tasks.traffic import HORIZON
from edge_agent.tasks.traffic.drivers import Drivers
from wayside.report.drawing import ALARM, OTHERS, OURS, PLAIN, Chart, draw, label
from wayside.report.drivers import driver_charts
from wayside.report.round_charts import plot_bytes, plot_learning, plot_trust
from wayside.report.summary import TrafficReport
from wayside.report.traffic import Scored
from wayside.simulation.traffic.resident import SHOWN_STEPS

SHOWN_HORIZON = HORIZON // 2


def draw_charts(report: TrafficReport, scored: Scored, drivers: Sequence[Drivers | None]) -> list[Chart]:
    column = _shown_sensor(scored)
    charts = [
        draw("Forecast against actual", partial(_forecast, report=report, scored=scored, column=column)),
        *driver_charts(drivers, scored.series, scored.series.sensors[column]),
        draw("Learning curve", partial(plot_learning, report=report, error=_mae(report))),
        draw("Error by horizon", partial(_errors, report=report)),
        draw("Congestion F1 by horizon", partial(_congestion, report=report)),
        draw("Error by device", partial(_devices, report=report, scored=scored)),
        draw("Bytes", partial(plot_bytes, report=report)),
        draw("Trust over time", partial(plot_trust, report=report)),
    ]
    return [chart for chart in charts if chart]


def _mae(report: TrafficReport) -> str:
    return f"MAE ({report.unit})" if report.unit else "MAE"


def _lead(step_s: int) -> tuple[float, str]:
    return (step_s / 3600, "hours") if step_s >= 3600 else (step_s / 60, "minutes")


def _shown_sensor(scored: Scored) -> int:
    actual = np.ma.masked_invalid(scored.series.values[(scored.origins + SHOWN_HORIZON - 1)[-SHOWN_STEPS:]])
    covered = np.flatnonzero(actual.count(axis=0) >= 0.8 * actual.count(axis=0).max())
    by_swing = covered[np.argsort(actual[:, covered].std(axis=0).filled(0))]
    return int(by_swing[int(0.75 * (len(by_swing) - 1))])


def _forecast(axes: Axes, report: TrafficReport, scored: Scored, column: int) -> str:
    ahead, series = SHOWN_HORIZON, scored.series
    steps = (scored.origins + ahead - 1)[-SHOWN_STEPS:]
    actual = np.ma.masked_invalid(series.values[steps])
    forecast = scored.forecast[-SHOWN_STEPS:, ahead - 1]
    times = series.times[steps] if series.dated else steps
    axes.plot(times, actual[:, column], color="#3c3c3c", linewidth=1, label="Actual")
    axes.plot(times, forecast[:, column], color=OURS, linewidth=1.6, label="Forecast")
    lower, upper = (edge[-SHOWN_STEPS:, ahead - 1, column] for edge in (scored.band.lower, scored.band.upper))
    interval = f"{report.coverage:.0%} interval"
    axes.fill_between(times, lower, upper, color=OURS, alpha=0.2, linewidth=0, label=interval)
    axes.axhline(scored.congestion.threshold[column], color=ALARM, linewidth=0.8, linestyle="--")
    if series.dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(ylabel=report.unit or "Reading", xlabel="" if series.dated else "Time step")
    axes.margins(x=0)  # or a month that has no readings could name the axis
    step, unit = _lead(series.step_s)
    return (
        f"Sensor {series.sensors[column]}, {ahead * step:g} {unit} ahead, at the end of the test part. "
        "It was chosen for its swings (upper quartile), not for its error. The dashed line marks congestion."
    )


def _errors(axes: Axes, report: TrafficReport) -> str:
    _horizons(axes, report, "mae")
    axes.set(ylabel=_mae(report), ylim=0)
    return "Test part, pooled over all sensors."


def _congestion(axes: Axes, report: TrafficReport) -> str:
    if not report.congestion.share > 0:
        return ""
    _horizons(axes, report, "f1")
    axes.set(ylabel="Macro-F1", ylim=(None, 1))
    return "Test part. Every forecast is judged alike: it foretells congestion if it crosses the threshold."


def _horizons(axes: Axes, report: TrafficReport, metric: str) -> None:
    ahead, unit = _lead(report.step_seconds)
    for (name, rows), colour in zip(report.by_horizon.items(), (OURS, *OTHERS), strict=False):
        axes.plot(
            ahead * np.arange(1, HORIZON + 1),
            [row[metric] for row in rows],
            color=colour,
            linewidth=2.2 if name == "test" else 1.3,
            label=label(name),
        )
    axes.set(xlabel=f"{unit.capitalize()} ahead")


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
