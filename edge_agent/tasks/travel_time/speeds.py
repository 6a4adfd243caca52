"""The shared road state as the trip planner's table of usual speeds."""

from pathlib import Path

import numpy as np
import pandas as pd

from edge_agent.tasks.travel_time.examples import inputs_for
from edge_agent.tasks.travel_time.routes import FIRST_S, TURNS, areas_of, edge_amounts, middles, streets_at
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError

TURNS_PER_KM = 1.0  # no one way owns a turn, so each bears its part of a usual route's
SPEEDS_KMH = (3.0, 160.0)


def speeds_table(artifact: Artifact, osm: Path) -> pd.DataFrame:
    """A row for each way, direction, kind of day and hour."""
    manifest = artifact.manifest
    if manifest.task != "travel-time" or not manifest.settings.get("mapped"):
        raise InputError(f"{manifest.name} knows no roads' speeds. Train the task travel-time with --graph")
    roads, engine = streets_at(str(osm)).roads, Engine(artifact)
    ways, first, way = np.unique(2 * roads.way + roads.forward, return_index=True, return_inverse=True)
    amounts, length_m = np.zeros((len(ways), len(FIRST_S))), np.bincount(way, roads.length_m)
    np.add.at(amounts, way, edge_amounts(roads, roads.outgoing))
    amounts[:, TURNS] = FIRST_S[TURNS] * TURNS_PER_KM * length_m / 1000
    middle = np.argsort(way, kind="stable")[np.cumsum(np.bincount(way)) - 1 - np.bincount(way) // 2]
    areas = areas_of(middles(roads, middle), float(manifest.settings["cell_m"]))
    weights = artifact.weights.copy()
    weights[manifest.shared :] = 0

    batch, tables = inputs_for(amounts + 1e-6, areas, np.zeros(1)), []
    direction = pd.Categorical(np.where(roads.forward[first], "forward", "backward"))
    for hour in range(48):
        clock = inputs_for(amounts[:1], areas[:1], np.array([hour + 0.5]))["clock"]
        seconds = engine.predict(weights, batch | {"clock": clock.repeat(len(ways), axis=0)})
        columns = {
            "way": roads.way[first],
            "speed_kmh": (3.6 * length_m / seconds).clip(*SPEEDS_KMH).round(1),
            "direction": direction,
        }
        tables.append(pd.DataFrame(columns | {"days": ("weekday", "weekend")[hour // 24], "hour": hour % 24}))
    return pd.concat(tables)
