"""Runs the coordinator against the workers' devices until each has handed in its result."""

import contextlib
import math
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from msgspec import structs

from coordinator.rounds.events import JobEvent
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import LEAST_COHORT, Job
from fleet_core.protocol.crowds import CROWD
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Broker, Station, Switchboard
from wayside.simulation.broker import embedded_broker
from wayside.simulation.crew import FarLine
from wayside.simulation.records import JOB_ID, Assignment, Result, Site
from wayside.simulation.regions import place_devices
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.summary import StreamReport
from wayside.simulation.trunk import Trunk, lay_pipe

R = TypeVar("R", bound=Result, covariant=True)

LONGEST_WAIT_S = 86_400.0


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
    transport: Literal["mqtt", "pipes"] = "mqtt"  # bytes are counted as MQTT sends them, either way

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
    regions: Callable[[Sequence[str]], Mapping[str, str]] | None = None,
) -> Federation[Any]:
    """`form_sites` is given the fleet's name, which the devices' identities carry. `regions` places the names."""
    identity = Identity(secrets.token_hex(2), COORDINATOR)
    sites = form_sites(identity.fleet)
    names = [one.identity.name for one in sites]
    hostile = frozenset(simulation.faults.choose(names, simulation.seed))
    events: list[JobEvent] = []

    def record(event: JobEvent) -> None:
        events.append(event)
        watch(event)

    # A staged model's thousands of exchanges would load the embedded broker as a crowd does.
    busy = len(sites) > CROWD or artifact.manifest.staging is not None
    piped, lines = isinstance(lines[0], FarLine) or (busy and detour is None), lines[: len(sites)]
    job = _taking_turns(simulation.job(), math.ceil(len(sites) / len(lines))) if piped else simulation.job()
    run = JobRun(JOB_ID, job, artifact, record, expected=len(sites))
    run.promotions.districts = regions(names) if regions else place_devices(job, names)
    fleet = Fleet(run)
    endpoint = Endpoint(identity, {one.identity.name: one.identity.public_key for one in sites}, fleet)
    results: dict[str, Result] = {}
    with contextlib.ExitStack() as stack:
        broker = None if piped else stack.enter_context(embedded_broker())
        board = stack.enter_context(Switchboard())
        meter: Station | Trunk
        if broker:
            meter = board.attach(endpoint, broker)
            while not meter.subscribed:
                board.turn()
            sites = [replace(site, broker=detour(broker)) for site in sites] if detour else sites
        routes: dict[str, Connection] = {}
        for line, own in zip(lines, _share_out(sites, hostile, len(lines)), strict=True):
            line.send(Assignment(simulation, artifact, broker, identity.public_key, own, hostile))
            if piped:
                routes |= dict.fromkeys((site.identity.name for site in own), lay_pipe(line))
        if not broker:
            meter = Trunk(board, routes)
            meter.attach(endpoint)
        while len(results) < len(sites) or not run.finished:
            board.turn()
            if not run.finished and len(sites) - len(run.declined) < LEAST_COHORT and run.started:
                fleet.post(run.finish())
            for line in lines:
                while line.poll():
                    result = _hear(line)
                    results[result.name] = result
    ordered = [results[name] for name in names]
    dropped = sum((result.dropped for result in ordered), endpoint.dropped)
    return Federation(
        run,
        events,
        ordered,
        meter.bytes_received,
        meter.bytes_sent,
        dropped,
        transport="pipes" if piped else "mqtt",
    )


def _taking_turns(job: Job, devices: int) -> Job:
    """Devices that share a core train one after another, which must not make the last ones late."""
    gather_s = min(job.timing.gather_s * devices, LONGEST_WAIT_S)
    return structs.replace(job, timing=structs.replace(job.timing, gather_s=gather_s))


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
