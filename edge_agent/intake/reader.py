"""The one reader of users' traffic data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from fleet_core.errors import InputError


def read_series(paths: Sequence[Path], settings: DataSettings) -> Series:
    try:
        rows = np.loadtxt(paths[0], delimiter=",", ndmin=2)
    except (OSError, ValueError) as error:
        raise InputError(f"{paths[0]}: {error}. Give a table of numbers, a column per sensor") from None
    if settings.step_s is None:
        raise InputError(f"{paths[0]}: no time column. Set data.step, as in --set data.step=5min")
    header = bool(rows[0].min() > rows[1:].max())
    sensors = tuple(str(int(name)) for name in (rows[0] if header else range(rows.shape[1])))
    values = rows[int(header) :].astype(np.float32)
    start = np.datetime64(settings.start_time or "1970-01-05", "s")
    times = start + np.arange(len(values)) * settings.step_s
    return Series(sensors, values, times, settings.step_s, dated=settings.start is not None)
