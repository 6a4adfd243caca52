"""Runs the coordinator against the workers' devices until each has handed in its result."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from coordinator.rounds.events import JobEvent
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from edge_agent.intake.series import Series
from fleet_core.arrays import Floats, Indices
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import LEAST_COHORT
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Broker, Switchboard
from wayside.simulation.broker import embedded_broker
from wayside.simulation.records import JOB_ID, Assignment, DeviceResult, District
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.summary import StreamReport


@dataclass(frozen=True)
class Federation:
    """How it went."""

    run: JobRun
    events: list[JobEvent]
    results: list[DeviceResult]  # in the order of the districts
    bytes_up: int
    bytes_down: int
    dropped: Counter[str]
    stream: StreamReport | None = None


def federate(
    simulation: Simulation,
    artifact: Artifact,
    series: Series,
    graph: Floats | None,
    columns: list[Indices],
    lines: list[Connection],
    watch: Callable[[JobEvent], None],
    detour: Callable[[Broker], Broker] | None = None,
) -> Federation:
    identity = Identity(secrets.token_hex(2), COORDINATOR)
    districts = form_districts(identity.fleet, series, graph, columns)
    hostile = frozenset(simulation.faults.choose([one.identity.name for one in districts], simulation.seed))
    events: list[JobEvent] = []

    def record(event: JobEvent) -> None:
        events.append(event)
        watch(event)

    run = JobRun(JOB_ID, simulation.job(), artifact, record, expected=len(districts))
    fleet = Fleet(run)
    endpoint = Endpoint(identity, {one.identity.name: one.identity.public_key for one in districts}, fleet)
    results: dict[str, DeviceResult] = {}
    with embedded_broker() as broker, Switchboard() as board:
        station = board.attach(endpoint, broker)
        while not station.subscribed:
            board.turn()
        if detour:
            districts = [replace(district, broker=detour(broker)) for district in districts]
        lines = lines[: len(districts)]
        for line, own in zip(lines, _share_out(districts, hostile, len(lines)), strict=True):
            line.send(Assignment(simulation, artifact, broker, identity.public_key, own, hostile))
        while len(results) < len(districts) or not run.finished:
            board.turn()
            if not run.finished and run.started and len(districts) - len(run.declined) < LEAST_COHORT:
                fleet.post(run.finish())
            for line in lines:
                while line.poll():
                    result = _hear(line)
                    results[result.name] = result
    ordered = [results[one.identity.name] for one in districts]
    dropped = sum((result.dropped for result in ordered), endpoint.dropped)
    return Federation(run, events, ordered, station.bytes_received, station.bytes_sent, dropped)


def form_districts(
    fleet: str, series: Series, graph: Floats | None, columns: list[Indices]
) -> list[District]:
    return [
        District(
            Identity(fleet, f"device-{number + 1:0{len(str(len(columns)))}}"),
            series.select(own),
            None if graph is None else graph[own][:, own],
        )
        for number, own in enumerate(columns)
    ]


def _share_out(districts: list[District], hostile: frozenset[str], workers: int) -> list[list[District]]:
    """Evenly, but with all hostile devices in one process, where they can collude."""
    shares: list[list[District]] = [[] for _ in range(workers)]
    shares[0] = [one for one in districts if one.identity.name in hostile]
    for district in districts:
        if district.identity.name not in hostile:
            min(shares, key=len).append(district)
    return shares


def _hear(line: Connection) -> DeviceResult:
    try:
        news: DeviceResult | InputError = line.recv()
    except (EOFError, ConnectionError):
        raise RuntimeError("a process that hosts devices has died, perhaps for lack of memory") from None
    if isinstance(news, InputError):
        raise news
    return news
