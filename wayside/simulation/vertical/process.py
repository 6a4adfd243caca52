"""One simulated party's process. It runs what `wayside vertical train` runs."""

import logging
import os
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from edge_agent.vertical.party import train
from edge_agent.vertical.seat import Access
from fleet_core.errors import InputError
from fleet_core.vertical.plan import Plan
from wayside.operating.vertical import vertical_task
from wayside.simulation.settings import Simulation


@dataclass(frozen=True)
class Errand:
    simulation: Simulation  # whose data.paths are this party's alone
    plan: Path
    access: Access
    state: Path


class _Relay(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            self._parent.send(record.getMessage())


def main(parent: Connection) -> None:
    errand: Errand = parent.recv()
    simulation, log = errand.simulation, logging.getLogger("edge_agent.vertical")
    log.addHandler(_Relay(parent))
    log.setLevel(logging.INFO)
    consents = simulation.policy.lockstep != "never"
    policy = replace(simulation.policy, lockstep="always") if consents else simulation.policy
    task, plan = vertical_task(simulation), Plan.load(errand.plan)
    parent.send(train(task, plan, simulation.task_data, errand.access, policy, errand.state, errand.state))


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with Connection(int(sys.argv[1])) as line:
        try:
            main(line)
        except InputError as error:
            line.send(error)
        except (EOFError, BrokenPipeError):
            pass  # the parent has refused its input, or was stopped
