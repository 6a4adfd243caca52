"""One secure round of 10,000 weights on real Mosquitto and a real coordinator, with up to 10,000 devices.

All devices sit in one `private` cohort, with noise, and nothing is pruned. Each has its own certificate and TLS
connection, and takes a real training step. They run on the same machine, a process for each core.
`python -m hwtests.bench.scale 100 1000` measures other sizes.
"""

import contextlib
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from coordinator.api.requests import Plan
from fleet_core.identity.https import Unreachable
from fleet_core.job.spec import Compression, Job, Privacy, Timing, Training
from hwtests.bench.live import models
from hwtests.bench.live.devices import Orders
from hwtests.bench.live.fleet import LiveFleet
from hwtests.bench.live.processes import Processes, cpu_s
from hwtests.bench.row import Row, cost_row, show
from model_export.catalog import build_artifact
from wayside.simulation.crew import cores

SIZES = (100, 1000, 10_000)
JOB_ID = 1
WIDTH = 100  # of the model, squared
UPLOADS, MOST_ROUNDS = 1000, 10  # a small fleet takes several rounds, so that its CPU time can be read
ROUND_TARGET_S, MEMORY_TARGET_MIB, PAGE_TARGET_S = 60, 1024, 2
PAGES = ("/dashboard/", "/dashboard/jobs/1", "/dashboard/devices/unit-00001")
PAGE_EVERY_S = 3.0
JOB = Job(
    training=Training(batch_size=4, least_steps=1, most_steps=1),
    compression=Compression(keep=1),
    privacy=Privacy(mode="private"),
    timing=Timing(gather_s=600, answer_s=300),  # so that a slow machine gives a slow round, not a failed one
)


@dataclass(frozen=True)
class Measured:
    """CPU times and bytes are for one device in one round."""

    joining_s: float
    round_s: float
    coordinator_s: float
    broker_s: float
    device_s: float
    bytes_up: float
    bytes_down: float
    coordinator_mib: float
    broker_mib: float
    pages_s: list[float]


def run(sizes: Sequence[int] = SIZES) -> Iterator[Row]:
    """Flower cannot hold such fleets on one machine, so the peer is the target, or else the smallest fleet."""
    first = None
    for size in sizes:
        found = measure(size)
        first = first or found
        yield cost_row(f"{size}: round", "s", found.round_s, ROUND_TARGET_S, "target")
        yield cost_row(
            f"{size}: coordinator's peak", "MiB", found.coordinator_mib, MEMORY_TARGET_MIB, "target"
        )
        for name, pick in (("median", statistics.median), ("slowest", max)) if found.pages_s else ():
            yield cost_row(
                f"{size}: {name} page in the round", "s", pick(found.pages_s), PAGE_TARGET_S, "target"
            )
        for name, unit, field, scale in (
            ("coordinator CPU a device", "ms", "coordinator_s", 1e3),
            ("broker CPU a device", "ms", "broker_s", 1e3),
            ("a device's CPU", "ms", "device_s", 1e3),
            ("a device's upload", "kB", "bytes_up", 1e-3),
            ("a device's download", "kB", "bytes_down", 1e-3),
            ("broker's memory", "MiB", "broker_mib", 1),
            ("connecting and joining", "s", "joining_s", 1),
        ):
            ours, smallest = (scale * getattr(one, field) for one in (found, first))
            yield cost_row(f"{size}: {name}", unit, ours, smallest, f"{sizes[0]} devices")


def measure(size: int) -> Measured:
    artifact = build_artifact(f"{models.__file__}:square", width=WIDTH)
    rounds = min(-(-UPLOADS // size), MOST_ROUNDS)
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch)) as processes:
        fleet = LiveFleet(processes, size)
        began = time.monotonic()
        hosts = _host(fleet, Path(scratch))
        client = fleet.client
        fleet.wait_until_connected()
        job_id = client.submit(Plan(name="scale", job=JOB), artifact).id
        processes.wait_for(lambda: client.job(job_id).job.devices == size, "all had joined", 1)
        joining_s = time.monotonic() - began
        _settle(processes, [fleet.coordinator, *hosts])
        parties, joined = ([fleet.coordinator], [fleet.broker], hosts), client.job(job_id).job
        before = np.array([cpu_s(party) for party in parties])
        pages_s: list[float] = []
        seconds = [_round(processes, fleet, hosts, number, pages_s) for number in range(1, rounds + 1)]
        spent = (np.array([cpu_s(party) for party in parties]) - before) / size / rounds
        coordinator_s, broker_s, device_s = spent.tolist()
        last = fleet.summed_all(job_id)
        return Measured(
            joining_s,
            statistics.median(seconds),
            coordinator_s,
            broker_s,
            device_s,
            (last.bytes_up - joined.bytes_up) / size / rounds,
            (last.bytes_down - joined.bytes_down) / size / rounds,
            _peak_mib(fleet.coordinator),
            _peak_mib(fleet.broker),
            pages_s,
        )


def _host(fleet: LiveFleet, folder: Path) -> list[psutil.Process]:
    x, y = np.random.default_rng(0).standard_normal((2, 64, WIDTH), np.float32)
    np.savez(folder / "records.npz", x=x, y=y)
    shares = [[str(state) for state in fleet.states[start :: cores()]] for start in range(cores())]
    return [
        fleet.host(f"devices-{number}", Orders(states, str(folder / "records.npz"), held=True))
        for number, states in enumerate(shares)
    ]


def _settle(processes: Processes, parties: Sequence[psutil.Process]) -> None:
    """Waits out the last acknowledgements of joining."""

    def calm() -> bool:
        before = cpu_s(parties)
        time.sleep(2)
        return cpu_s(parties) - before < 0.4

    processes.wait_for(calm, "the fleet was at rest")


def _round(
    processes: Processes, fleet: LiveFleet, hosts: Sequence[psutil.Process], number: int, pages_s: list[float]
) -> float:
    """Seconds from opening the devices' gates to the stored new model. The dashboard is read meanwhile."""
    log = processes.folder / "coordinator.log"
    began, read_from = time.time(), log.stat().st_size
    for host in hosts:
        host.send_signal(signal.SIGUSR1)
    page_at = time.monotonic() + PAGE_EVERY_S

    def closed() -> bool:
        nonlocal page_at
        if (now := time.monotonic()) >= page_at:
            with contextlib.suppress(Unreachable):  # then its time is the client's patience
                fleet.client.remote.call("GET", PAGES[len(pages_s) % len(PAGES)], bytes)
            pages_s.append(time.monotonic() - now)
            page_at = time.monotonic() + PAGE_EVERY_S
        with log.open("rb") as file:
            file.seek(read_from)
            return b"RoundClosed" in file.read()

    processes.wait_for(closed, f"round {number} had closed")
    return fleet.summed_all(JOB_ID).at - began


def _peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


if __name__ == "__main__":
    show(list(run([int(word) for word in sys.argv[1:]] or SIZES)))
