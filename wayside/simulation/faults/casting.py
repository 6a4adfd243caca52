"""Turns a worker's hostile devices."""

from collections.abc import Sequence

from wayside.simulation.faults.coalition import Coalition
from wayside.simulation.faults.saboteur import Saboteur
from wayside.simulation.records import Assignment
from wayside.simulation.resident import Resident


def turn_hostile(residents: Sequence[Resident], assignment: Assignment) -> None:
    simulation = assignment.simulation
    coalition = Coalition(simulation.faults)
    for resident in residents:
        if resident.name in assignment.hostile:
            resident.endpoint.machine = Saboteur(resident, coalition, simulation.seed, resident.tainted())
