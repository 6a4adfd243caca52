"""A live fleet behind two RabbitMQ nodes on loopback, each run from the folder that `fleet init` wrote."""

import contextlib
import shutil
import socket

import psutil
import pytest

from coordinator.cluster.dispatch import WORKERS
from coordinator.cluster.rabbitmq import node_folder
from tests.live import WAYSIDE, LiveFleet, free_ports, wait_for

FRUGAL = "+S 1:1 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none +stbt u"
BOOT_S = 600


class RabbitFleet(LiveFleet):
    def __init__(self, root, *overrides):
        if not shutil.which("rabbitmq-server"):
            pytest.skip("needs RabbitMQ 4.2 on the PATH. Run `make test-cluster`")
        self._epmd_port, *self.ports = free_ports(3)
        brokers = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        super().__init__(root, f"cluster.brokers={brokers}", *overrides)
        self.nodes, self.workers = {}, {}

    def start_broker(self):
        """With a port mapper of its own: the one that RabbitMQ starts would outlive the test."""
        epmd = self.spawn("epmd", ["epmd", "-address", "127.0.0.1", "-port", str(self._epmd_port)])
        wait_for(lambda: psutil.Process(epmd.pid).net_connections(), "epmd")
        for number in (1, 2):
            environment = [
                f"RABBITMQ_CONF_ENV_FILE={node_folder(self.home, number) / 'rabbitmq-env.conf'}",
                f"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS={FRUGAL}",
                f"ERL_EPMD_PORT={self._epmd_port}",
                "RABBITMQ_LOGS=-",
            ]
            self.nodes[number] = self.spawn(f"node{number}", ["env", *environment, "rabbitmq-server"])
        for number in (1, 2):
            wait_for(lambda n=number: self._booted(n), f"node {number}", BOOT_S)

    def _booted(self, number):
        assert self.nodes[number].poll() is None, self.log(f"node{number}")[-2000:]
        return "Server startup complete" in self.log(f"node{number}")

    def start_worker(self, name):
        token = self.token(name, tags=(WORKERS,))
        command = [*WAYSIDE, "coordinator", "worker", "--state", self.root / name, "--token", token]
        self.workers[name] = self.spawn(name, command)

    def listening(self):
        """Every address on which any of the fleet's processes takes connections."""
        found = set()
        for parent in self._processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (one := psutil.Process(parent.pid), *one.children(recursive=True)):
                    sockets = process.net_connections()
                    found |= {s.laddr.ip for s in sockets if s.type == socket.SOCK_STREAM and not s.raddr}
        return found

    def node_of(self, process):
        """The number of the node to which a process is connected."""
        dialled = {one.raddr.port for one in psutil.Process(process.pid).net_connections() if one.raddr}
        [number] = [number for number, port in enumerate(self.ports, 1) if port in dialled]
        return number
