"""What passes between a simulation and its workers, beside the broker. No real coordinator sees any of it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edge_agent.lockstep.group import Usage
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import Identity
from fleet_core.transport.mqtt import Broker
from wayside.simulation.settings import Simulation

if TYPE_CHECKING:
    from wayside.simulation.resident import Resident

JOB_ID = 1


def device_name(number: int, devices: int) -> str:
    """`number` counts from 0."""
    return f"device-{number + 1:0{len(str(devices))}}"


@dataclass(frozen=True, kw_only=True)
class Site(ABC):
    """One device and its records, on the way to a worker."""

    identity: Identity
    broker: Broker | None = None  # its own way to the broker, as through a proxy

    @abstractmethod
    def settle(
        self, assignment: "Assignment", executor: Executor, engines: dict[bytes, Engine]
    ) -> "Resident":
        """Called in the worker."""


@dataclass(frozen=True)
class Assignment:
    simulation: Simulation  # first, since unpickling it loads a user's task, whose classes the sites may hold
    artifact: Artifact
    broker: Broker | None  # None: frames go over a pipe
    coordinator_key: bytes
    sites: Sequence[Site]
    hostile: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every device hands in. A task adds its scores."""

    name: str
    curve: dict[int, float]  # validation error after each round that it trained from
    validation: float | None = None  # the held-out error of what it serves
    epsilon: float
    dropped: Counter[str]
    own_weights: Floats | None = None  # if it trained alone
    lockstep: Usage | None = None  # what it exchanged with its group, if the model has one
    staged_weights: Floats | None = None  # that it serves, if the model has stages
    backdoor_success: float | None = None
