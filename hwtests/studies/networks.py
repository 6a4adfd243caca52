"""The two public speed data sets, as the studies read them."""

from pathlib import Path

from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from fleet_core.arrays import Floats
from wayside.simulation.traffic.network import read_network

NETWORKS = {
    "los_loop": ("los_speed.csv.xz", "los_adj.csv", "2012-03-01"),
    "pemsd7m": ("V_228_first34days.csv.xz", "W_228.csv.xz", "2012-05-01"),
}


def read_public(folder: Path, name: str) -> tuple[Series, Floats | None]:
    """`folder` holds one folder for each set."""
    readings, graph, start = NETWORKS[name]
    paths = (str(folder / name / readings),)
    return read_network(DataSettings(paths, str(folder / name / graph), start=start, step="5min"))
