"""Scores a traffic simulation against its baselines, and writes its forecasts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import HORIZON, Errors, Split, baselines
from edge_agent.tasks.traffic.clock import WEEK_S
from edge_agent.tasks.traffic.scoring import target_steps
from fleet_core.arrays import Floats, Indices
from wayside.report.cells import cell


@dataclass(frozen=True)
class Scored:
    series: Series
    origins: Indices
    forecast: Floats  # (origins, HORIZON, sensors)
    errors: Errors
    baselines: dict[str, Errors]
    by_device: list[tuple[Errors, Errors]]  # the forecast's and the last value's


def score(
    series: Series, columns: Sequence[Indices], forecasts: Sequence[Floats], trained: Mapping[str, Errors]
) -> Scored:
    """`trained` holds the baselines that needed training."""
    split = Split.of(len(series.values))
    origins = split.test
    forecast = np.empty((len(origins), HORIZON, len(series.sensors)), np.float32)
    last = baselines.last_value(series, origins)
    by_device = []
    for own, part in zip(columns, forecasts, strict=True):
        forecast[:, :, own], truth = part, series.values[:, own]
        by_device.append((Errors.of(part, truth, origins), Errors.of(last[:, :, own], truth, origins)))
    simple = {"last_value": pooled(pair[1] for pair in by_device)}
    usual = baselines.time_of_day_average(series, origins, split.train_end)
    simple["time_of_day_average"] = Errors.of(usual, series.values, origins)
    if series.dated and split.validation_end * series.step_s >= WEEK_S:
        simple["same_time_last_week"] = Errors.of(
            baselines.same_time_last_week(series, origins), series.values, origins
        )
    return Scored(
        series, origins, forecast, pooled(pair[0] for pair in by_device), simple | dict(trained), by_device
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
