"""What the agent publishes. Times are local, without an offset, and each names the beginning of its step."""

from typing import Literal

import msgspec


class Origin(msgspec.Struct, frozen=True):
    """Which model a forecast comes from."""

    job: int  # 0 for the model in `forecast.model`
    version: int  # 0 until the fleet has promoted one
    personalized: bool


class SensorForecast(msgspec.Struct, frozen=True):
    sensor: str
    source: Literal["model", "last value"]
    last_time: str
    last_value: float
    stale: bool  # it has fallen silent while the others go on
    times: list[str]
    forecast: list[float]
    lower: list[float] | None  # None until there are enough readings to tell
    upper: list[float] | None


class Alert(msgspec.Struct, frozen=True):
    sensor: str
    active: bool
    since: str  # the newest reading's time when it was raised or cleared
    threshold: float
    begins: str | None = None  # the first time at which the threshold is crossed
    worst: float | None = None


class Bulletin(msgspec.Struct, frozen=True):
    format: Literal[1] = 1
    step_s: int = 0
    quantity: str = ""
    unit: str = ""
    coverage: float = 0.0
    model: Origin | None = None
    group: Literal["heard", "silent"] | None = (
        None  # for a model that reads other devices: at the newest step
    )
    sensors: list[SensorForecast] = []
    alerts: list[Alert] = []  # the active ones


class Scores(msgspec.Struct, frozen=True):
    """Over the newest seven days that have any, pooled over sensors and horizons."""

    count: int = 0
    mae: float | None = None
    rmse: float | None = None
    last_value_mae: float | None = None
    coverage: float | None = None  # of the truth, by the intervals
    mae_by_horizon: list[float | None] = []


def name_model(origin: Origin | None) -> str:
    if origin is None:
        return "the last value (no model yet)"
    if not origin.job:
        return "the one in forecast.model"
    if not origin.version:
        return f"job {origin.job}, " + (
            "trained on this device alone" if origin.personalized else "untrained"
        )
    return f"job {origin.job}, version {origin.version}" + (", personalized" if origin.personalized else "")


def tabulate(bulletin: Bulletin) -> str:
    """For a terminal: a row for each sensor, at four of the horizons."""
    shown = (0, 2, 5, 11)
    rows = [
        ["sensor", "last reading", "", *(f"+{(step + 1) * bulletin.step_s / 60:g} min" for step in shown), ""]
    ]
    for one in bulletin.sensors:
        cells = [
            f"{one.forecast[step]:.1f}"
            + (f" ({one.lower[step]:.0f}-{one.upper[step]:.0f})" if one.lower and one.upper else "")
            for step in shown
        ]
        note = "silent" if one.stale else "last value" if bulletin.model and one.source != "model" else ""
        rows.append([one.sensor, one.last_time.replace("T", " "), f"{one.last_value:.1f}", *cells, note])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    what = " in ".join(filter(None, [bulletin.quantity.capitalize() or "Readings", bulletin.unit]))
    lines = [f"{what}, with {bulletin.coverage:.0%} intervals. Model: {name_model(bulletin.model)}."]
    if bulletin.group == "silent":
        lines.append(
            "The other devices were not heard at this step, so these forecasts are from local readings."
        )
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [
        f"Congestion at {alert.sensor} from {alert.begins}: {alert.worst:g} against a threshold of {alert.threshold:g}"
        for alert in bulletin.alerts
    ]
    return "\n".join(lines)
