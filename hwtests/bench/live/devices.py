"""A process of real devices, each with its own key and TLS connection: `python -m ... ORDERS.json`.

They are an agent's rounds, training and transport, without its data intake, scheduler and forecasts.
"""

import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edge_agent.enrolment import load_credentials
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.participant import Participant
from edge_agent.rounds.workshop import Workshop
from edge_agent.tasks.task import Predict, Score
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.heap import collect_rarely
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.kernels.warm import warm_up
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Switchboard
from hwtests.peers.flower_rounds.records import Records, note_arrival
from wayside.simulation.trunk import carry_out

CONNECTING_AT_ONCE = 50


class Orders(msgspec.Struct, frozen=True):
    states: list[str]  # a folder of credentials for each device
    records: str  # an .npz of examples
    port: int | None = None  # in place of the broker's, as through a proxy
    arrivals: str | None = None  # where to note each round's model
    held: bool = False  # each SIGUSR1 lets every device take part in one round


class Inline(Executor):
    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        carry_out(partial(work, *args, **kwargs), future)
        return future


class Data(Records):
    """As `LocalData`. No trial falls within a benchmark, so nothing is scored."""

    subjects = 1

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return self.sample(each, rng)

    def score(self, predict: Predict, limit: int) -> Score | None:
        return None


class Unit(Device):
    def __init__(
        self, name: str, orders: Orders, data: Data, executor: Executor, engines: dict[bytes, Engine]
    ) -> None:
        super().__init__(name, lambda *_: data, Policy(), Ledger(Policy()), executor, engines)
        self.released, self._orders = False, orders

    def joined(self, participant: Participant) -> None:
        super().joined(participant)
        if self._orders.held:
            participant.gate = self._pass_once

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        learner = super().make_learner(job, engine, artifact, rng)
        if arrivals := self._orders.arrivals:
            update = learner.update

            def noted(base: Floats, round_: int) -> Floats:
                note_arrival(Path(arrivals), [base])
                return update(base, round_)

            learner.update = noted  # type: ignore[method-assign]
        return learner

    def _pass_once(self) -> bool:
        released, self.released = self.released, False
        return released


def serve(orders: Orders) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    warm_up()
    board, data = Switchboard(), Data(Path(orders.records))
    # One device trains on a thread, as an agent does. Thousands would only queue for it.
    executor = Workshop(board.wake) if len(orders.states) == 1 else Inline()
    engines: dict[bytes, Engine] = {}
    units: list[Unit] = []
    go = threading.Event()

    def release(*_: object) -> None:
        go.set()
        board.wake()

    signal.signal(signal.SIGUSR1, release)
    for first in range(0, len(orders.states), CONNECTING_AT_ONCE):
        stations = []
        for state in orders.states[first : first + CONNECTING_AT_ONCE]:
            held = load_credentials(Path(state))
            units.append(Unit(held.identity.name, orders, data, executor, engines))
            endpoint = Endpoint(held.identity, {COORDINATOR: held.coordinator_key}, units[-1])
            stations.append(
                board.attach(endpoint, replace(held.broker, port=orders.port or held.broker.port))
            )
            stations[-1].keep_alive(
                time.monotonic()
            )  # dials now: a crowded board's next tick is seconds away
            stations[-1].flush(time.monotonic())
        while not all(station.subscribed for station in stations):
            board.turn()
    collect_rarely()
    while True:
        board.turn()
        if go.is_set():
            go.clear()
            for unit in units:
                unit.released = True
            board.wake()


if __name__ == "__main__":
    serve(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Orders))
