"""A fleet as it is deployed: `wayside coordinator run`, its Mosquitto, and devices with their own certificates."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import psutil

from coordinator.api.client import Client
from coordinator.api.records import RoundView
from coordinator.api.requests import Invite, Newcomer
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.service.core import Service
from edge_agent.enrolment.credentials import Membership, save_credentials
from fleet_core.identity.enrolment import Application, Token, claim
from fleet_core.identity.https import Unreachable
from fleet_core.identity.keys import Identity
from hwtests.bench.live.devices import Orders
from hwtests.bench.live.processes import LOOPBACK, Processes, free_ports


class LiveFleet:
    def __init__(self, processes: Processes, devices: int) -> None:
        """Returns once the coordinator is connected to its broker."""
        self._processes = processes
        api_port, self.broker_port = free_ports(2)
        settings = CoordinatorSettings(host=LOOPBACK, api_port=api_port, broker_port=self.broker_port)
        self._home = found_fleet(processes.folder / "fleet", settings)
        self.states = self._enrol([f"unit-{number:05}" for number in range(devices)])
        self.client = Client(self._home.path)
        wayside = [sys.executable, "-c", "from wayside.cli.main import main; main()"]
        self.coordinator = processes.start(
            "coordinator", [*wayside, "coordinator", "run", "--fleet", self._home.path]
        )
        processes.wait_for(self._healthy, "the coordinator was ready", every_s=0.2)
        (self.broker,) = self.coordinator.children()

    def host(self, name: str, orders: Orders) -> psutil.Process:
        """Starts a process of devices."""
        path = self._processes.folder / f"{name}.json"
        path.write_bytes(msgspec.json.encode(orders))
        return self._processes.start(name, [sys.executable, "-m", "hwtests.bench.live.devices", path])

    def wait_until_connected(self) -> None:
        self._processes.wait_for(
            lambda: not self.client.fleet().devices.get("offline"), "all had connected", 1
        )

    def summed_all(self, job_id: int) -> RoundView:
        """The job's last round. Raises unless each so far was one sum of the whole fleet."""
        rounds = self.client.job(job_id).rounds
        for one in rounds:
            if (one.contributors, one.accepted) != (len(self.states), 1):
                raise RuntimeError(f"not one sum of all {len(self.states)} devices: {one}")
        return rounds[-1]

    def _healthy(self) -> bool:
        with contextlib.suppress(Unreachable):
            return self.client.fleet().health.ok
        return False

    def _enrol(self, names: Sequence[str]) -> list[Path]:
        """Straight at the registry, since the API lets one address enrol only 20 devices a second."""
        service, states = Service(self._home), []
        with service.store:
            service.store.execute("PRAGMA synchronous=OFF")
            registry = service.registry
            for invitation in registry.invite(Invite(devices=tuple(Newcomer(name=name) for name in names))):
                token, identity = Token.parse(invitation.token), Identity("", "")
                proof = identity.signer.sign(claim(token.secret))
                grant = registry.enrol(Application(token.secret, identity.public_key, proof))
                states.append(self._processes.folder / "states" / grant.name)
                states[-1].mkdir(parents=True)
                membership = Membership(token.host, token.port, registry.anchor.authority, grant)
                save_credentials(states[-1], identity, membership)
        return states
