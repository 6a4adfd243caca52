"""`simulate`: from data files to a trained artifact and a report, by the runner of the job's task."""

import importlib
import time
from collections.abc import Callable
from pathlib import Path

from coordinator.rounds.events import JobEvent
from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC
from fleet_core.transport.mqtt import Broker
from wayside.report.summary import Report
from wayside.simulation.occasion import Occasion
from wayside.simulation.output import check_outputs
from wayside.simulation.settings import Simulation

# Each has a function `run(simulation, occasion)`. Any other task is one on people's records.
RUNNERS = {TRAFFIC: "wayside.simulation.traffic.run", "map-matching": "wayside.simulation.vertical.matching"}
PEOPLE = "wayside.simulation.people.run"


def simulate(
    simulation: Simulation,
    out: Path,
    predictions: Path | None = None,
    watch: Callable[[str | JobEvent], None] = lambda _: None,
    simulated_data: bool = False,
    started: float | None = None,
    detour: Callable[[Broker], Broker] | None = None,
) -> Report:
    """Runs the federation and writes `out`. Raises InputError, with `out` as it was, on bad input.

    `detour` is called for each device with the broker's address, and gives the one that the device dials.
    """
    occasion = Occasion(out, predictions, watch, simulated_data, started or time.monotonic(), detour)
    data = simulation.data
    if not data.paths:
        raise InputError("no data. Give --data FILE, or paths under [data] in the job file")
    named = [getattr(data, key, None) or () for key in data.PATH_KEYS]
    inputs = [Path(path) for paths in named for path in ([paths] if isinstance(paths, str) else paths)]
    check_outputs(out, predictions, inputs)
    report: Report = importlib.import_module(RUNNERS.get(simulation.task, PEOPLE)).run(simulation, occasion)
    return report
