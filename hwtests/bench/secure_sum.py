"""One secure sum of 100 devices, 100,000 weights and 10 neighbours, beside Flower's SecAgg+.

Ours includes clipping, rounding, encoding, and the signature on every frame. Nothing is pruned.
"""

import json
import math
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from coordinator.rounds.cohorts import Cohort, Cohorts, Volunteering
from coordinator.rounds.terms import quorum_for, read_sum, update_terms
from edge_agent.rounds.encoder import Encoder
from fleet_core.arrays import Floats
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import Compression, Job, Privacy
from fleet_core.kernels.prune import Mask
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.secure_sum.graph import threshold_for
from fleet_core.secure_sum.member import Member
from hwtests.bench.environments import QUIET_FLOWER, ROOT
from hwtests.bench.row import Row, cost_row

DEVICES, WEIGHTS, NEIGHBOURS, TURNS = 100, 100_000, 10, 3
JOB = Job(compression=Compression(keep=1, upload_bits=8), privacy=Privacy(neighbours=NEIGHBOURS))
PEER_PYTHON = ROOT / ".venv-peers/bin/python"


class Party:
    """What both ends of the sum have in common: they act only on messages."""

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return []

    lost = connected

    def tick(self, now: float) -> m.Outgoing:
        return []


class Client(Party):
    def __init__(self, update: Floats, drops_out: bool) -> None:
        self._update, self._drops_out = update, drops_out
        self._encoder = Encoder(JOB, WEIGHTS, np.random.default_rng())

    def receive(self, peer: str, message: Any, now: float) -> m.Outgoing:
        match message:
            case m.Train():
                self._member = Member()
                return [(peer, m.Volunteer(1, self._member.keys))]
            case m.Ticket():
                return [(peer, self._member.share(message))]
            case m.Relay() if self._drops_out:
                return [(peer, m.Withdraw(1, message.cohort, "dropping out"))]
            case m.Relay():
                integers = self._encoder.update(self._update, self._member.ticket.terms)
                return [(peer, self._member.mask(message, integers.vector, integers.tallies))]
            case m.Unmask():
                return [(peer, self._member.reveal(message))]
        return []


class Server(Party):
    def __init__(self) -> None:
        self.mean: Floats | None = None
        self.calls: m.Outgoing = []
        self._cohorts = Cohorts(1, JOB, lambda _: None)
        self._pool: dict[str, Volunteering] = {}
        self._mask = Mask(WEIGHTS, 1, 0)

    def tick(self, now: float) -> m.Outgoing:
        calls, self.calls = self.calls, []
        return calls

    def receive(self, peer: str, message: Any, now: float) -> m.Outgoing:
        if not isinstance(message, m.Volunteer):
            return self._cohorts.receive(peer, message, now)
        self._pool[peer] = Volunteering(message.keys, 0)
        if len(self._pool) < DEVICES:
            return []
        terms = update_terms(JOB, DEVICES, quorum_for(DEVICES), self._mask, 1.3 * WEIGHTS**0.5, math.inf)
        seating = {
            str(name): self._pool[name] for name in np.random.default_rng(0).permutation(list(self._pool))
        }
        return self._cohorts.open(seating, terms, None, self._summed, now)

    def _summed(self, cohort: Cohort, _now: float) -> None:
        opened = cohort.collector.opened
        assert opened is not None
        total = read_sum(opened, cohort.names(opened.survivors), cohort.terms, JOB.privacy, self._mask, 0)
        self.mean = total.mean * total.clip


def ours(dropouts: int) -> tuple[float, float, float]:
    """CPU seconds of one client and of the server, and the bytes that one client sends."""
    updates = np.random.default_rng(0).standard_normal((DEVICES, WEIGHTS), np.float32)
    hub, server = Identity("bench", COORDINATOR), Server()
    devices = [Identity("bench", f"d{number}") for number in range(DEVICES)]
    endpoints = {
        device.name: Endpoint(
            device, {COORDINATOR: hub.public_key}, Client(updates[number], number < dropouts)
        )
        for number, device in enumerate(devices)
    }
    endpoints[COORDINATOR] = Endpoint(hub, {device.name: device.public_key for device in devices}, server)
    _exchange(endpoints)  # links open once, not in every round
    server.calls = [(device.name, m.Train(1, 0)) for device in devices]
    seconds, bytes_up = _exchange(endpoints)
    assert server.mean is not None
    np.testing.assert_allclose(server.mean, updates[dropouts:].mean(axis=0), atol=0.02)
    server_s = seconds.pop(COORDINATOR)
    return sum(seconds.values()) / DEVICES, server_s, bytes_up / DEVICES


def _exchange(endpoints: dict[str, Endpoint]) -> tuple[dict[str, float], int]:
    seconds = dict.fromkeys(endpoints, 0.0)
    inboxes: dict[str, list[tuple[str, bytes]]] = {name: [] for name in endpoints}
    sent: Counter[str] = Counter()
    while True:
        for name, endpoint in endpoints.items():
            start = time.process_time()
            for sender, frame in inboxes[name]:
                endpoint.receive(sender, frame, 0)
            frames = endpoint.poll(0)
            seconds[name] += time.process_time() - start
            inboxes[name] = []
            for recipient, frame in frames:
                inboxes[recipient].append((name, frame))
                sent[recipient] += len(frame)
        if not any(inboxes.values()):
            return seconds, sent[COORDINATOR]


def flower(dropouts: int) -> tuple[float, float, float]:
    numbers = (DEVICES, WEIGHTS, NEIGHBOURS, threshold_for(NEIGHBOURS), dropouts)
    command = [str(PEER_PYTHON), str(ROOT / "hwtests/peers/flower_secagg.py"), *map(str, numbers)]
    with tempfile.TemporaryDirectory() as home:
        printed = subprocess.check_output(command, env=os.environ | QUIET_FLOWER | {"FLWR_HOME": home})
    client_s, server_s, bytes_up = json.loads(printed)
    return client_s, server_s, bytes_up


def run() -> Iterator[Row]:
    if not PEER_PYTHON.exists():
        subprocess.run(["make", "-C", str(ROOT), "peers"], check=True)
    for dropouts in (0, 5):
        us, them = np.min([(ours(dropouts), flower(dropouts)) for _ in range(TURNS)], axis=0)
        costs = (("client CPU", "ms", 1e3), ("server CPU", "ms", 1e3), ("upload", "kB", 1e-3))
        for (name, unit, scale), own, peer in zip(costs, us, them, strict=True):
            label = f"{name}, {dropouts} drop out" if dropouts else name
            yield cost_row(label, unit, float(own * scale), float(peer * scale), "Flower SecAgg+")
