"""What `bench rounds` asks of both sides, and how it follows a run of either from outside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.job.spec import Job
from hwtests.bench.live.processes import LOOPBACK, Processes, family_cpu_s
from hwtests.network.conditions import Conditions
from hwtests.network.proxy import Proxy
from hwtests.peers.flower_rounds.records import arrival_type

ARRIVALS = "arrivals"


@dataclass(frozen=True)
class Course:
    job: Job
    artifact: Artifact
    records: Sequence[Path]  # of each device
    rounds: int  # to follow
    warm_up: int = 0  # of those, the first that are left out of a round's cost
    network: Sequence[Conditions] | None = None  # of each device. None: loopback, with no proxy

    def ports(self, proxy: Proxy, port: int) -> list[int]:
        """What each device dials to reach `port`."""
        if self.network is None:
            return [port] * len(self.records)
        return [proxy.line((LOOPBACK, port), conditions).port for conditions in self.network]


@dataclass(frozen=True)
class Trace:
    """Entry n is for the model after n rounds, as the first device receives it."""

    seconds: list[float]  # since the first model
    weights: Floats
    sent: list[int]  # bytes through the proxy, both ways and for all devices, since they first connected
    round_s: float
    device_cpu_s: float  # of one device in one round


def follow(course: Course, processes: Processes, proxy: Proxy, devices: Sequence[psutil.Process]) -> Trace:
    path, arrival = processes.folder / ARRIVALS, arrival_type(course.artifact.manifest.shared)
    sent: list[int] = []

    def after(rounds: int) -> Callable[[], int]:
        def arrived() -> int:
            count = path.stat().st_size // arrival.itemsize if path.exists() else 0
            sent.extend([sum(line.bytes_up + line.bytes_down for line in proxy.lines)] * (count - len(sent)))
            return count if count > rounds else 0

        return arrived

    first = processes.wait_for(after(course.warm_up), "the first model had arrived")
    before = family_cpu_s(devices)
    last = processes.wait_for(after(max(course.rounds, first)), f"{course.rounds} rounds had ended")
    spent = family_cpu_s(devices) - before
    arrivals = np.fromfile(path, arrival, last)
    seconds, rounds = arrivals["at"] - arrivals["at"][0], last - first
    round_s = float(seconds[last - 1] - seconds[first - 1]) / rounds
    return Trace(seconds.tolist(), arrivals["weights"], sent, round_s, spent / rounds / len(devices))
