"""How close sensors are to each other."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_agent.intake.settings import DataSettings
from fleet_core.arrays import Floats
from fleet_core.errors import InputError


def read_graph(path: Path, sensors: Sequence[str], settings: DataSettings | None = None) -> Floats:
    matrix = np.loadtxt(path, delimiter=",", ndmin=2)
    if matrix.shape != (len(sensors), len(sensors)):
        raise InputError(f"{path}: the matrix is {matrix.shape}, but the data has {len(sensors)} sensors")
    if matrix.max() > 1:
        matrix = np.exp(-np.square(matrix / matrix.std()))
    np.fill_diagonal(matrix, 0)
    return matrix.astype(np.float32)
