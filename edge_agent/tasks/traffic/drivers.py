"""What drove a forecast: the attention weights that some models put out after their changes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.task import Predict
from edge_agent.tasks.traffic.data import TrafficData
from edge_agent.tasks.traffic.scoring import HORIZON
from fleet_core.arrays import Floats, Indices


@dataclass(frozen=True)
class Drivers:
    """One device's attention weights. They add up to 1 over the positions."""

    kinds: tuple[str, ...]  # of each position, such as "recent" or "neighbour"
    origins: Indices
    weights: Floats  # (sensors, origins, positions)
    neighbours: Mapping[str, tuple[str, ...]]  # of each sensor, in the order of its positions of that kind


def explain(
    data: TrafficData, predict: Predict, settings: Mapping[str, int | float | str], origins: Indices
) -> Drivers | None:
    """None unless the model's `settings` name its drivers."""
    if "drivers" not in settings:
        return None
    kinds, names = tuple(str(settings["drivers"]).split(",")), data.series.sensors
    outputs = (predict(data.inputs(np.full(len(origins), sensor), origins)) for sensor in range(len(names)))
    weights = np.stack([output[:, HORIZON : HORIZON + len(kinds)] for output in outputs])
    nodes = data.vicinity.nodes[:, 1:] if data.vicinity else np.zeros((len(names), 0), np.int64)
    neighbours = {
        name: tuple(names[node] for node in own if node >= 0) for name, own in zip(names, nodes, strict=True)
    }
    return Drivers(kinds, origins, weights, neighbours)
