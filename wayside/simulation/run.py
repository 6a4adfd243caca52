"""`simulate`: from data files to a trained artifact and a report, by the runner of the job's task."""

import contextlib
import importlib
import time
from collections.abc import Callable
from pathlib import Path

from coordinator.rounds.events import JobEvent
from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC
from fleet_core.transport.mqtt import Broker
from wayside.report.summary import Report
from wayside.simulation.crew import Crew, cores, hire
from wayside.simulation.occasion import Occasion
from wayside.simulation.output import check_outputs
from wayside.simulation.ray_cluster import ray_crew
from wayside.simulation.settings import Simulation

# Each has a function `run(simulation, occasion)`. Any other task is one on people's records.
RUNNERS = {TRAFFIC: "wayside.simulation.traffic.run", "map-matching": "wayside.simulation.vertical.matching"}
RUNNERS |= dict.fromkeys(("mode", "travel-time"), "wayside.simulation.travellers.run")
PEOPLE = "wayside.simulation.people.run"


def simulate(
    simulation: Simulation,
    out: Path,
    predictions: Path | None = None,
    watch: Callable[[str | JobEvent], None] = lambda _: None,
    simulated_data: bool = False,
    started: float | None = None,
    detour: Callable[[Broker], Broker] | None = None,
    ray: str | None = None,
) -> Report:
    """Runs the federation and writes `out`. Raises InputError, with `out` as it was, on bad input.

    `detour` is called for each device with the broker's address, and gives the one that the device dials.
    `ray` is the HOST:PORT of a running Ray cluster, over which the devices are then spread.
    """
    started = started or time.monotonic()
    data = simulation.data
    if not data.paths:
        raise InputError("no data. Give --data FILE, or paths under [data] in the job file")
    named = [getattr(data, key, None) or () for key in data.PATH_KEYS]
    inputs = [Path(path) for paths in named for path in ([paths] if isinstance(paths, str) else paths)]
    check_outputs(out, predictions, inputs)
    runner = RUNNERS.get(simulation.task, PEOPLE)
    if ray is not None and (detour or simulation.stream.enabled or runner not in (RUNNERS[TRAFFIC], PEOPLE)):
        what = "a detour" if detour else "stream.enabled" if simulation.stream.enabled else simulation.task
        raise InputError(f"--ray: {what} runs on one machine only. Leave out one of the two")
    with contextlib.nullcontext(Crew(cores(), hire)) if ray is None else ray_crew(ray) as crew:
        occasion = Occasion(out, predictions, watch, simulated_data, started, detour, crew)
        report: Report = importlib.import_module(runner).run(simulation, occasion)
    return report
