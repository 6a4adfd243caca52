"""What passes between a simulation and its workers, beside the broker. No real coordinator sees any of it."""

from collections import Counter
from dataclasses import dataclass

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import Errors
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import Identity
from fleet_core.transport.mqtt import Broker
from wayside.simulation.settings import Simulation

JOB_ID = 1


@dataclass(frozen=True)
class District:
    """One device and the sensors that it holds."""

    identity: Identity
    series: Series
    graph: Floats | None
    broker: Broker | None = None  # its own way to the broker, as through a proxy


@dataclass(frozen=True)
class Assignment:
    simulation: Simulation
    artifact: Artifact
    broker: Broker
    coordinator_key: bytes
    districts: list[District]
    hostile: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DeviceResult:
    name: str
    forecast: Floats  # (test origins, HORIZON, sensors), as the device serves it
    shared: Errors  # of the model in service, before the device personalizes it or falls back
    alone: Errors | None
    curve: dict[int, float]  # validation error after each round that it trained from
    epsilon: float
    dropped: Counter[str]
    own_weights: Floats | None = None  # if it trained alone
    backdoor_success: float | None = None
