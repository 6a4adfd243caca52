"""From people's records to a trained artifact and a report."""

import dataclasses
import math
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from msgspec.structs import replace

from edge_agent.tasks.definition import Dataset
from fleet_core.errors import InputError
from fleet_core.identity.keys import Identity
from wayside.report.people import PeopleReport, compose, write_predictions
from wayside.simulation.exporting import export_for_people
from wayside.simulation.federation import federate
from wayside.simulation.occasion import Occasion
from wayside.simulation.people.central import train_centrally
from wayside.simulation.people.outcome import Outcome
from wayside.simulation.people.resident import SERVED, Household
from wayside.simulation.records import device_name
from wayside.simulation.settings import Simulation

MOST_ON_A_DEVICE = 4096
IN_READINGS = ("backdoor", "miscalibrated", "stuck")


def run(simulation: Simulation, occasion: Occasion) -> PeopleReport:
    if simulation.stream.enabled:
        raise InputError("stream.enabled is for the traffic task. Leave it out")
    if simulation.faults.hostile and simulation.faults.attack in IN_READINGS:
        raise InputError(f"the fault {simulation.faults.attack} lies in traffic readings. Choose another")
    crew = occasion.crew
    with crew.hire(min(crew.size, simulation.devices or crew.size)) as lines:
        occasion.watch("Reading the data")
        dataset = simulation.definition.read(simulation.data)
        simulation = _settled(simulation, len(dataset.people))
        outcomes = [_once(simulation, dataset, lines, occasion)]
    for more in range(1, simulation.seeds):
        with crew.hire(len(lines)) as lines:
            seed = (simulation.seed + more) % 2**32
            outcomes.append(_once(replace(simulation, seed=seed), dataset, lines, occasion))
    occasion.watch("Writing the report")
    first = outcomes[0]
    report, page = compose(outcomes, dataclasses.replace(occasion, simulated_data=dataset.simulated))
    models = {"artifact": first.artifact.weights}
    occasion.publish(report, page, first.artifact, models, partial(write_predictions, first.people))
    return report


def _settled(simulation: Simulation, people: int) -> Simulation:
    """Where people share a device, each is still clipped and protected by themselves."""
    if not people:
        raise InputError(f"{simulation.data.paths[0]}: it holds nobody's records. Check the file")
    devices = simulation.devices or min(people, simulation.definition.most_devices)
    if devices > people:
        raise InputError(f"--devices {devices} is more than the {people} people in the data. Give fewer")
    most = math.ceil(people / devices)
    if most > MOST_ON_A_DEVICE:
        raise InputError(f"a device holds at most {MOST_ON_A_DEVICE} people, not {most}. Raise --devices")
    privacy = simulation.privacy
    if most > 1 and privacy.noised:
        privacy = replace(privacy, unit="subject")
    return replace(simulation, devices=devices, privacy=replace(privacy, subjects=most))


def _once(
    simulation: Simulation, dataset: Dataset[Any], lines: list[Connection], occasion: Occasion
) -> Outcome:
    occasion.watch("Exporting the model")
    artifact = export_for_people(simulation, dataset)
    occasion.watch("Starting the devices")
    households = partial(_households, dataset, simulation.devices or 1, occasion.predictions is not None)
    federation = federate(simulation, artifact, households, lines, occasion.watch, occasion.detour)
    central = None
    if "central" in simulation.baselines:
        occasion.watch("Training with all data in one place")
        central = train_centrally(simulation, artifact, dataset)
    trained = dataclasses.replace(artifact, weights=federation.models(artifact)["artifact"])
    outcome = Outcome(simulation, dataset, trained, federation, central)
    if SERVED not in outcome.totals:
        raise InputError(f"{simulation.data.paths[0]}: nobody has enough records to test on. Give more data")
    return outcome


def _households(dataset: Dataset[Any], devices: int, predicting: bool, fleet: str) -> list[Household]:
    names = list(dataset.people)
    return [
        Household(
            identity=Identity(fleet, device_name(number, devices)),
            people={name: dataset.people[name] for name in names[number::devices]},
            public=dataset.public,
            predicting=predicting,
        )
        for number in range(devices)
    ]
