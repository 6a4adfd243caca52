"""Runs a task on GPS traces. Given a map in place of traces, it first generates people's trips on it."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from edge_agent.tasks.map_matching.maps import is_map
from fleet_core.errors import InputError
from fleet_core.roads.osm import read_roads
from wayside.report.people import PeopleReport
from wayside.simulation.occasion import Occasion
from wayside.simulation.people import run as people
from wayside.simulation.settings import Simulation
from wayside.simulation.travellers.population import DRIVERS, Population, write_population


def run(simulation: Simulation, occasion: Occasion) -> PeopleReport:
    data = simulation.task_data
    maps = [path for path in data.paths if is_map(Path(path))]
    if not maps:
        return people.run(simulation, occasion)
    if len(data.paths) > 1:
        raise InputError(f"{maps[0]} is a map. Give it alone to simulate trips, or as --graph beside traces")
    occasion.watch("Generating trips")
    driving = simulation.task == "travel-time"
    with tempfile.TemporaryDirectory(prefix="wayside-") as folder:
        population = DRIVERS if driving else Population()
        write_population(read_roads(Path(maps[0])), Path(folder), population, simulation.seed)
        data = replace(data, paths=(folder,), **({"graph": data.graph or maps[0]} if driving else {}))
        return people.run(replace(simulation, data=data), occasion)
