"""A live fleet on loopback: real Mosquitto and a coordinator process, either of which can be killed.

with LiveFleet(tmp_path) as fleet:
    state = fleet.enrol("rsu-1", tags=("north",))  # a folder for `wayside agent run --state`
    fleet.wayside("job", "submit", "--set", "rounds=3")
    fleet.kill_coordinator(); fleet.start_coordinator()
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from coordinator.api.client import Client
from coordinator.api.requests import Newcomer, Plan
from coordinator.broker.process import find_mosquitto
from coordinator.home import folder
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from edge_agent.enrolment import enrol, load_credentials
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from fleet_core.errors import InputError
from fleet_core.identity.https import Unreachable
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.settings import load_settings
from fleet_core.transport.mqtt import Switchboard
from tests.federation import Inline, Points, job_with, line_artifact

WAYSIDE = [sys.executable, "-c", "from wayside.cli.main import main; main()"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_for(condition, what="the condition", limit_s=90):
    """The first true value of `condition`. A coordinator that is down counts as false."""
    end = time.monotonic() + limit_s
    while True:
        with contextlib.suppress(Unreachable):
            if value := condition():
                return value
        assert time.monotonic() < end, f"waited {limit_s} s for {what}"
        time.sleep(0.05)


class LiveFleet:
    def __init__(self, root: Path, *overrides, own_broker=True, host="127.0.0.1"):
        """`overrides` are coordinator settings. Without `own_broker` the coordinator starts Mosquitto itself."""
        try:
            self._mosquitto = find_mosquitto()
        except InputError as error:
            pytest.skip(str(error))
        flags = dict(zip(("api_port", "broker_port"), free_ports(2), strict=True)) | {"host": host}
        self.root, self.own_broker = root, own_broker
        self.home = found_fleet(root / "fleet", load_settings(CoordinatorSettings, None, overrides, flags))
        self.client = Client(self.home.path)
        self.broker = self.coordinator = None
        self._processes = []

    def __enter__(self):
        try:
            if self.own_broker:
                self.start_broker()
            self.start_coordinator()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            self.kill(process)

    def spawn(self, name, command):
        """A process in a group of its own, ended with the fleet. It logs to `name`.log."""
        with (self.root / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        self._processes.append(process)
        return process

    def kill(self, process):
        """`kill -9` of the process and all that it started."""
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def log(self, name="coordinator"):
        return (self.root / f"{name}.log").read_text()

    def start_broker(self):
        self.broker = self.spawn("broker", [self._mosquitto, "-c", self.home / folder.BROKER_CONFIGURATION])

    def start_coordinator(self, wait=True):
        command = [*WAYSIDE, "coordinator", "run", "--fleet", self.home.path]
        self.coordinator = self.spawn("coordinator", command + ["--no-start-broker"] * self.own_broker)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        wait_for(
            lambda: self.coordinator.poll() is not None or self.client.fleet().health.ok, "the coordinator"
        )
        assert self.coordinator.returncode is None, self.log()

    def kill_broker(self):
        self.kill(self.broker)

    def kill_coordinator(self):
        self.kill(self.coordinator)

    def wayside(self, *words):
        """Runs a command of the operator's against this fleet."""
        environment = os.environ | {"WAYSIDE_FLEET": str(self.home.path)}
        return subprocess.run([*WAYSIDE, *map(str, words)], capture_output=True, text=True, env=environment)

    def token(self, name, **placement):
        return self.client.invite([Newcomer(name=name, **placement)])[0].token

    def enrol(self, name, **placement):
        """The state folder of a newly enrolled device."""
        enrol(self.token(name, **placement), self.root / name)
        return self.root / name

    def submit(self, *overrides, name="line", **plan):
        """A job on the tiny regression of tests/federation.py, for `line_devices`. Returns its id."""
        return self.client.submit(Plan(name=name, job=job_with(*overrides), **plan), line_artifact()).id

    def wait_until_ended(self, job_id, limit_s=90):
        wait_for(lambda: self.client.job(job_id).job.state != "running", f"job {job_id} to end", limit_s)
        return self.client.job(job_id)


@contextlib.contextmanager
def line_devices(states, kind=Device):
    """Real devices with the regression's data, on one thread of this process. Yields them by name."""
    stop, devices, engines, failures = threading.Event(), {}, {}, []

    def serve(board):
        try:
            while not stop.is_set():
                board.turn()
        except Exception as error:
            failures.append(error)

    with Switchboard() as board:
        for number, state in enumerate(states):
            held, policy, points = load_credentials(state), Policy(), Points(number)
            name = held.identity.name
            devices[name] = kind(name, lambda *_, own=points: own, policy, Ledger(policy), Inline(), engines)
            board.attach(
                Endpoint(held.identity, {COORDINATOR: held.coordinator_key}, devices[name]), held.broker
            )
        thread = threading.Thread(target=serve, args=[board])
        thread.start()
        try:
            yield devices
        finally:
            stop.set()
            thread.join()
            assert not failures, failures  # the likely cause, if the block has failed too
