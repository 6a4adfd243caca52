"""Trains a vertical task on this machine: a process for each party, and the coordinator with a broker in this one."""

import secrets
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from edge_agent.vertical.party import Summary
from edge_agent.vertical.seat import Access
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import load_artifact
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Broker, Switchboard
from fleet_core.vertical.plan import Plan
from wayside.operating.vertical import make_plan
from wayside.simulation.broker import embedded_broker
from wayside.simulation.crew import hire
from wayside.simulation.settings import Simulation
from wayside.simulation.vertical.process import Errand

JOB_ID = 1


@dataclass(frozen=True)
class Trained:
    plan: Plan
    summaries: Mapping[str, Summary]
    weights: Mapping[str, Floats]  # as each operator and middle server ends with them
    bytes_up: int
    bytes_down: int
    dropped: Counter[str]


def train_parties(
    simulation: Simulation,
    paths: Mapping[str, Sequence[Path]],
    watch: Callable[[str], None] = lambda _: None,
    detour: Callable[[Broker], Broker] | None = None,
) -> Trained:
    """`paths` has the files of each party in `data.pairs`. A process is given its own and no other's."""
    if simulation.stream.enabled or simulation.faults.hostile:
        raise InputError("vertical tasks are not simulated with streams or hostile devices. Leave those out")
    watch("Exporting the model")
    plan, fleet = make_plan(simulation, JOB_ID, testing=True), secrets.token_hex(2)
    own, names = Identity(fleet, COORDINATOR), plan.terms.parties.everyone
    identities = [Identity(fleet, name) for name in names]
    run = JobRun(JOB_ID, plan.terms.job, plan.artifact, lambda _: None)
    endpoint = Endpoint(own, {one.name: one.public_key for one in identities}, Fleet(run))
    summaries: dict[str, Summary] = {}
    watch("Starting the parties")
    with (
        tempfile.TemporaryDirectory(prefix="wayside-") as scratch,
        embedded_broker() as broker,
        Switchboard() as board,
        hire(len(names), "wayside.simulation.vertical.process") as lines,
    ):
        root, station = Path(scratch), board.attach(endpoint, broker)
        plan.save(root / "plan")
        for line, one in zip(lines, identities, strict=True):
            data = replace(simulation.data, paths=tuple(map(str, paths.get(one.name, ()))))
            access = Access(one, own.public_key, detour(broker) if detour else broker)
            line.send(
                Errand(replace(simulation, data=data), root / "plan", access, root / "states" / one.name)
            )
        while len(summaries) < len(names):
            board.turn()
            for name, line in zip(names, lines, strict=True):
                while name not in summaries and line.poll():
                    if isinstance(news := _hear(name, line), Summary):
                        summaries[name] = news
                    elif name == names[0]:
                        watch(news[:1].upper() + news[1:])
        trained = [name for name in names if summaries[name].role != "cloud"]
        weights = {name: load_artifact(root / "states" / name / "artifact").weights for name in trained}
    ordered = {name: summaries[name] for name in names}
    return Trained(plan, ordered, weights, station.bytes_received, station.bytes_sent, endpoint.dropped)


def _hear(name: str, line: Connection) -> Summary | str:
    try:
        news: Summary | str | InputError = line.recv()
    except (EOFError, ConnectionError):
        raise RuntimeError(f"the process of {name} has died, perhaps for lack of memory") from None
    if isinstance(news, InputError):
        raise news
    return news
