"""Runs the coordinator against the workers' devices until each has handed in its result."""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import numpy as np

from coordinator.rounds.events import JobEvent
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import LEAST_COHORT
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Broker, Switchboard
from wayside.simulation.broker import embedded_broker
from wayside.simulation.records import JOB_ID, Assignment, Result, Site
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.summary import StreamReport

R = TypeVar("R", bound=Result, covariant=True)


@dataclass(frozen=True)
class Federation(Generic[R]):
    """How it went."""

    run: JobRun
    events: list[JobEvent]
    results: Sequence[R]  # in the order of the sites
    bytes_up: int
    bytes_down: int
    dropped: Counter[str]
    stream: StreamReport | None = None

    def models(self, artifact: Artifact) -> dict[str, Floats]:
        """The fleet's model, by its folder. If there is none, the first device's own, and the others' beside it."""
        versions, results = self.run.versions, self.results
        models = {"artifact": np.concatenate([versions.served, artifact.weights[artifact.manifest.shared :]])}
        if not versions.served_number:
            for result in results:
                if result.own_weights is not None:
                    models["artifact" if result is results[0] else f"artifact-{result.name}"] = (
                        result.own_weights
                    )
        return models


def federate(
    simulation: Simulation,
    artifact: Artifact,
    form_sites: Callable[[str], Sequence[Site]],
    lines: list[Connection],
    watch: Callable[[JobEvent], None],
    detour: Callable[[Broker], Broker] | None = None,
) -> Federation[Any]:
    """`form_sites` is given the fleet's name, which the devices' identities carry."""
    identity = Identity(secrets.token_hex(2), COORDINATOR)
    sites = form_sites(identity.fleet)
    hostile = frozenset(simulation.faults.choose([one.identity.name for one in sites], simulation.seed))
    events: list[JobEvent] = []

    def record(event: JobEvent) -> None:
        events.append(event)
        watch(event)

    run = JobRun(JOB_ID, simulation.job(), artifact, record, expected=len(sites))
    fleet = Fleet(run)
    endpoint = Endpoint(identity, {one.identity.name: one.identity.public_key for one in sites}, fleet)
    results: dict[str, Result] = {}
    with embedded_broker() as broker, Switchboard() as board:
        station = board.attach(endpoint, broker)
        while not station.subscribed:
            board.turn()
        if detour:
            sites = [replace(site, broker=detour(broker)) for site in sites]
        lines = lines[: len(sites)]
        for line, own in zip(lines, _share_out(sites, hostile, len(lines)), strict=True):
            line.send(Assignment(simulation, artifact, broker, identity.public_key, own, hostile))
        while len(results) < len(sites) or not run.finished:
            board.turn()
            if not run.finished and run.started and len(sites) - len(run.declined) < LEAST_COHORT:
                fleet.post(run.finish())
            for line in lines:
                while line.poll():
                    result = _hear(line)
                    results[result.name] = result
    ordered = [results[one.identity.name] for one in sites]
    dropped = sum((result.dropped for result in ordered), endpoint.dropped)
    return Federation(run, events, ordered, station.bytes_received, station.bytes_sent, dropped)


def _share_out(sites: Sequence[Site], hostile: frozenset[str], workers: int) -> list[list[Site]]:
    """Evenly, but with all hostile devices in one process, where they can collude."""
    shares: list[list[Site]] = [[] for _ in range(workers)]
    shares[0] = [one for one in sites if one.identity.name in hostile]
    for site in sites:
        if site.identity.name not in hostile:
            min(shares, key=len).append(site)
    return shares


def _hear(line: Connection) -> Result:
    try:
        news: Result | InputError = line.recv()
    except (EOFError, ConnectionError):
        raise RuntimeError("a process that hosts devices has died, perhaps for lack of memory") from None
    if isinstance(news, InputError):
        raise news
    return news
