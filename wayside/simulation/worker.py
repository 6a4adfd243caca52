"""A process that hosts some of a simulation's devices, each with its own keys and its own link."""

import os
import sys
import threading
from multiprocessing.connection import Connection

from edge_agent.rounds.workshop import Workshop
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.heap import collect_rarely
from fleet_core.identity.keys import COORDINATOR
from fleet_core.kernels.warm import warm_up
from fleet_core.transport.mqtt import Switchboard
from wayside.simulation.faults.casting import turn_hostile
from wayside.simulation.records import JOB_ID, Assignment
from wayside.simulation.resident import Resident
from wayside.simulation.trunk import Trunk, take_pipe


def serve(parent: Connection) -> None:
    with parent:
        try:
            _work(parent)
        except InputError as error:
            parent.send(error)
        except (EOFError, BrokenPipeError):
            pass  # the parent has refused its input, or was stopped


def _work(line: Connection) -> None:
    warm_up()  # while the parent reads the data and exports the model
    assignment: Assignment = line.recv()
    board = Switchboard()
    trunk = None if assignment.broker else Trunk(board, {COORDINATOR: take_pipe(line)})
    workshop = trunk or Workshop(board.wake)
    engines: dict[bytes, Engine] = {}
    residents = [site.settle(assignment, workshop, engines) for site in assignment.sites]
    turn_hostile(residents, assignment)
    for resident, site in zip(residents, assignment.sites, strict=True):
        if trunk:
            trunk.attach(resident.endpoint)
        elif broker := site.broker or assignment.broker:
            board.attach(resident.endpoint, broker)
    if trunk:
        collect_rarely()
    while not all(resident.done for resident in residents):
        board.turn()
    if any(resident.groups for resident in residents):  # their last forecasts need one another
        results = [one.executor_for(JOB_ID).submit(_hand_in, [one], line) for one in residents]
    else:
        results = [workshop.submit(_hand_in, residents, line)]
    while True:  # until the parent has had all that it needs
        board.turn()
        for result in results:
            if result.done():
                result.result()


def _hand_in(residents: list[Resident], line: Connection) -> None:
    for resident in residents:
        line.send(resident.result())


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    serve(Connection(int(sys.argv[1])))
