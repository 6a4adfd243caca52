"""Scores a traffic simulation against its baselines, and writes its forecasts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import HORIZON, Errors, Split, baselines
from edge_agent.tasks.traffic.clock import WEEK_S
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.tasks.traffic.intervals import COVERAGE
from edge_agent.tasks.traffic.scoring import Band, target_steps
from fleet_core.arrays import Floats, Indices
from wayside.report.cells import cell
from wayside.report.summary import figure
from wayside.simulation.traffic.serving import Served


@dataclass(frozen=True)
class Scored:
    series: Series
    origins: Indices
    forecast: Floats  # (origins, HORIZON, sensors)
    band: Band
    congestion: Congestion
    errors: Errors
    baselines: dict[str, Errors]
    by_device: list[tuple[Errors, Errors]]  # the forecast's and the last value's


def score(
    series: Series, columns: Sequence[Indices], served: Sequence[Served], trained: Mapping[str, Errors]
) -> Scored:
    """`trained` holds the baselines that needed training."""
    split = Split.of(len(series.values))
    origins, congestion = split.test, Congestion.of(series, split.train_end)
    forecast, lower, upper = np.empty((3, len(origins), HORIZON, len(series.sensors)), np.float32)
    last = baselines.last_value(series, origins)
    by_device = []
    for own, part in zip(columns, served, strict=True):
        forecast[:, :, own], lower[:, :, own], upper[:, :, own] = (
            part.forecast,
            part.band.lower,
            part.band.upper,
        )
        stayed = Errors.of(last[:, :, own], series.values[:, own], origins, congestion.select(own))
        by_device.append((part.errors, stayed))
    judge = partial(Errors.of, values=series.values, origins=origins, congestion=congestion)
    simple = {
        "last_value": pooled(pair[1] for pair in by_device),
        "time_of_day_average": judge(baselines.time_of_day_average(series, origins, split.train_end)),
    }
    if series.dated and split.validation_end * series.step_s >= WEEK_S:
        simple["same_time_last_week"] = judge(baselines.same_time_last_week(series, origins))
    errors = pooled(part.errors for part in served)
    return Scored(
        series, origins, forecast, Band(lower, upper), congestion, errors, simple | dict(trained), by_device
    )


def pooled(errors: Iterable[Errors]) -> Errors:
    return reduce(add, errors)


def write_predictions(scored: Scored, path: Path) -> None:
    """Rows of `sensor,step,horizon,forecast`, sensor by sensor."""
    steps = target_steps(scored.origins).ravel()
    horizons = np.tile(np.arange(1, HORIZON + 1), len(scored.origins))
    middle = pc.binary_join_element_wise(
        *(pa.array(column).cast(pa.string()) for column in (steps, horizons)), ","
    )
    with path.open("wb") as file:
        file.write(b"sensor,step,horizon,forecast\n")
        for column, sensor in enumerate(scored.series.sensors):
            values = pa.array(scored.forecast[:, :, column].ravel()).cast(pa.string())
            rows = pc.binary_join_element_wise(cell(sensor), middle, values, ",")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer())
            file.write(b"\n")


def tabulate(scored: Scored) -> str:
    """The test errors, for a terminal."""
    lines = [f"{'':22}{'MAE':>9}{'RMSE':>9}{'MAPE %':>9}{'F1':>9}"]
    for name, errors in {"the model": scored.errors, **scored.baselines}.items():
        figures = (errors.metrics().get(key, np.nan) for key in ("mae", "rmse", "mape", "f1"))
        lines.append(f"{name.replace('_', ' '):22}" + "".join(f"{figure(value):>9}" for value in figures))
    if coverage := scored.errors.metrics().get("coverage"):
        lines.append(f"The {COVERAGE:.0%} intervals held {coverage:.1%} of the test readings.")
    return "\n".join(lines)
