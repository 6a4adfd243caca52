"""A road network's readings and graph, checked for a 60/20/20 split."""

from pathlib import Path

import numpy as np

from edge_agent.intake.graph import read_graph
from edge_agent.intake.reader import read_series
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.traffic import Split
from edge_agent.tasks.traffic.scoring import target_steps
from fleet_core.arrays import Floats
from fleet_core.errors import InputError


def read_network(data: DataSettings) -> tuple[Series, Floats | None]:
    paths = [Path(path) for path in data.paths]
    series = read_series(paths, data)
    _check_length(series, paths[0])
    return series, read_graph(Path(data.graph), series.sensors, data) if data.graph else None


def _check_length(series: Series, path: Path) -> None:
    try:
        split = Split.of(len(series.values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for part, origins in (("training", split.train), ("validation", split.validation), ("test", split.test)):
        steps = np.unique(target_steps(origins))
        if not np.isfinite(series.values[steps]).any():
            raise InputError(
                f"{path}: no readings in time steps {steps[0]} to {steps[-1]}, the {part} part of the 60/20/20 "
                "split. Give a period with readings throughout"
            )
