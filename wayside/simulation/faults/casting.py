"""Turns a worker's hostile devices, and measures what a backdoor achieved."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from edge_agent.tasks.task import LocalData
from edge_agent.tasks.traffic import TrafficData
from wayside.simulation.faults import backdoor, detectors
from wayside.simulation.faults.coalition import Coalition
from wayside.simulation.faults.saboteur import Saboteur
from wayside.simulation.records import JOB_ID, Assignment, District
from wayside.simulation.resident import Resident

DETECTORS = {"miscalibrated": detectors.miscalibrated, "stuck": detectors.stuck}


def turn_hostile(residents: Sequence[Resident], assignment: Assignment) -> None:
    simulation = assignment.simulation
    coalition = Coalition(simulation.faults)
    for resident, district in zip(residents, assignment.districts, strict=True):
        if resident.name in assignment.hostile:
            tainted = _tainted(resident, district, assignment)
            resident.endpoint.machine = Saboteur(resident, coalition, simulation.seed, tainted)


def backdoor_success(resident: Resident) -> float | None:
    """On the model in service, before the device personalizes it. None unless that is the attack."""
    participant = resident.participants.get(JOB_ID)
    if resident.simulation.faults.attack != "backdoor" or not (participant and participant.served):
        return None
    predict = partial(participant.learner.engine.predict, participant.served.weights)
    return backdoor.success_rate(resident.data, predict)


def _tainted(resident: Resident, district: District, assignment: Assignment) -> LocalData | None:
    simulation = assignment.simulation
    if simulation.faults.attack == "backdoor":
        return backdoor.Poisoned(resident.data)
    if simulation.faults.attack not in DETECTORS:
        return None
    rng = np.random.default_rng([simulation.seed, *resident.name.encode()])
    series = DETECTORS[simulation.faults.attack](district.series, rng)
    return TrafficData(series, district.graph, assignment.artifact.manifest, isolated=resident.data.isolated)
