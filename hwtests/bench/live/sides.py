"""Runs a course on Wayside, and on Flower in each of its modes. Every device is a process, behind TLS."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coordinator.api.requests import Plan
from coordinator.home.authority import DAY_S, Authority, new_key, pem
from hwtests.bench.environments import QUIET_FLOWER, ROOT
from hwtests.bench.live.course import ARRIVALS, Course, Trace, follow
from hwtests.bench.live.devices import Orders
from hwtests.bench.live.fleet import LiveFleet
from hwtests.bench.live.processes import LOOPBACK, Processes, free_ports, listening
from hwtests.network.proxy import Proxy
from hwtests.peers.flower_rounds.work import FOLDER_VARIABLE

# Flower looks for the two names in the file's own text.
SHIM = "from hwtests.peers.flower_rounds import supported\nclient = supported.client\nserver = supported.server\n"
SPARE_ROUNDS = 50  # so that a run is still going when it is last looked at
APP = """[project]
name = "rounds"
version = "1.0.0"
description = "A benchmark"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "wayside"

[tool.flwr.app.components]
serverapp = "rounds_app:server"
clientapp = "rounds_app:client"
"""


def wayside(course: Course) -> Trace:
    with tempfile.TemporaryDirectory() as scratch, Proxy() as proxy, Processes(Path(scratch)) as processes:
        fleet, devices = LiveFleet(processes, len(course.records)), []
        for number, port in enumerate(course.ports(proxy, fleet.broker_port)):
            arrivals = None if number else str(processes.folder / ARRIVALS)
            orders = Orders([str(fleet.states[number])], str(course.records[number]), port, arrivals)
            devices.append(fleet.host(f"device-{number}", orders))
        fleet.wait_until_connected()
        job_id = fleet.client.submit(Plan(name="rounds", job=course.job, continuous=True), course.artifact).id
        trace = follow(course, processes, proxy, devices)
        fleet.summed_all(job_id)
        return trace


def flower_fastest(course: Course, programs: Path) -> Trace:
    """`programs` is the `bin` of an environment with Flower and PyTorch."""
    with _flower(course) as (processes, proxy):
        (port,) = free_ports(1)
        command = [programs / "python", "-m", "hwtests.peers.flower_rounds.fastest"]
        processes.start("server", [*command, port])
        processes.wait_for(lambda: listening(port), "the server was listening")
        devices = [
            processes.start(f"device-{number}", [*command, own, number])
            for number, own in enumerate(course.ports(proxy, port))
        ]
        return follow(course, processes, proxy, devices)


def flower_supported(course: Course, programs: Path) -> Trace:
    with _flower(course) as (processes, proxy):
        folder, (port, *node_ports) = processes.folder, free_ports(1 + len(course.records))
        processes.environment["PATH"] = f"{programs}:{processes.environment['PATH']}"
        # The one wait that Flower lets a user shorten. Its others, of 3 s, are fixed.
        processes.environment["FLWR_SUPEREXEC_TASK_POLL_INTERVAL"] = "0.2"
        (folder / "app").mkdir()
        (folder / "app/pyproject.toml").write_text(APP)
        (folder / "app/rounds_app.py").write_text(SHIM)
        (folder / "config.toml").write_text(
            f'[superlink]\ndefault = "bench"\n[superlink.bench]\naddress = "{LOOPBACK}:{port}"\n'
            f'root-certificates = "{folder / "ca.pem"}"\n'
        )
        files = {"ca-certfile": "ca.pem", "certfile": "server.pem", "keyfile": "server.key"}
        tls = [f"--ssl-{option}={folder / name}" for option, name in files.items()]
        processes.start(
            "server", [programs / "flower-superlink", f"--host={LOOPBACK}", f"--port={port}", *tls]
        )
        processes.wait_for(lambda: listening(port), "the SuperLink was listening")
        node = [
            programs / "flower-supernode",
            f"--root-certificates={folder / 'ca.pem'}",
            f"--host={LOOPBACK}",
        ]
        devices = [
            processes.start(
                f"device-{number}",
                [
                    *node,
                    f"--port={node_ports[number]}",
                    f"--superlink={LOOPBACK}:{own}",
                    f"--node-config=device={number}",
                ],
            )
            for number, own in enumerate(course.ports(proxy, port))
        ]
        processes.start("run", [programs / "flwr", "run", folder / "app", "bench", "--stream"])
        return follow(course, processes, proxy, devices)


@contextlib.contextmanager
def _flower(course: Course) -> Iterator[tuple[Processes, Proxy]]:
    """Writes the same first weights, records, steps and learning rates that ours get, and a certificate."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, authority, key = Path(scratch), Authority.found("flower"), new_key()
        certificate = authority.issue("server", key.public_key(), time.time() + DAY_S, [LOOPBACK])
        for name, item in (
            ("ca.pem", authority.certificate),
            ("server.pem", certificate),
            ("server.key", key),
        ):
            (folder / name).write_bytes(pem(item))
        spans, weights = course.artifact.manifest.spans, course.artifact.weights
        np.savez(
            folder / "initial.npz", *(weights[s.offset : s.offset + s.size].reshape(s.shape) for s in spans)
        )
        orders = {
            "records": [str(path) for path in course.records],
            "rates": [course.job.learning_rate(round_) for round_ in range(course.rounds + SPARE_ROUNDS)],
            "steps": course.job.training.most_steps,
            "momentum": course.job.server.momentum,
        }
        (folder / "orders.json").write_text(json.dumps(orders))
        own = {"FLWR_HOME": scratch, FOLDER_VARIABLE: scratch, "PYTHONPATH": str(ROOT)}
        with Proxy() as proxy, Processes(folder, QUIET_FLOWER | own) as processes:
            yield processes, proxy
