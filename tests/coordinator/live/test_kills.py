"""`kill -9` of real processes, and a really full disk, in the middle of a job."""

import contextlib
import os
import resource
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from coordinator.broker.process import Mosquitto
from edge_agent.rounds.device import Device
from fleet_core.identity.https import Unreachable
from fleet_core.protocol import messages as m
from tests.live import WAYSIDE, LiveFleet, line_devices, wait_for

DEVICES = 9  # enough to vote in secret
ROUNDS = 2
STEPS = [m.Offer, m.Bundle, m.Model, m.Serve, m.Train, m.Ticket, m.Relay, m.Unmask, m.Trial, m.Finish]


class Trap:
    """Acts at the moment when a device is handed a given kind of message, before it can answer."""

    def __init__(self):
        self.kind, self.act, self.sprung = None, None, threading.Event()

    def set(self, kind, act):
        self.sprung.clear()
        self.act, self.kind = act, kind

    def device(self, *arguments):
        device = Device(*arguments)
        receive = device.receive

        def trapped(peer, message, now):
            if type(message) is self.kind:
                self.kind = None
                self.act()
                self.sprung.set()
            return receive(peer, message, now)

        device.receive = trapped
        return device


@contextlib.contextmanager
def populated(fleet):
    trap = Trap()
    with line_devices([fleet.enrol(f"d{number}") for number in range(DEVICES)], trap.device) as devices:
        wait_for(lambda: fleet.client.fleet().devices == {"idle": DEVICES})
        yield trap, devices


def check_finished(fleet, devices, job_id, rounds=ROUNDS):
    detail = fleet.wait_until_ended(job_id)
    assert [(one.round, one.version) for one in detail.rounds] == [(n, n) for n in range(1, rounds + 1)]
    assert detail.job.served == rounds
    wait_for(lambda: all(one.participants[job_id].served.number == rounds for one in devices.values()))


def submit(fleet, rounds=ROUNDS):
    """The answer may be lost with the coordinator, but a job that was offered is stored."""
    job_id = len(fleet.client.jobs()) + 1
    with contextlib.suppress(Unreachable):
        fleet.submit(f"rounds={rounds}", "promotion.every=1")
    return job_id


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([("coordinator", m.Unmask), ("broker", m.Relay)], id="sample"),
        pytest.param([("coordinator", step) for step in STEPS], id="coordinator", marks=pytest.mark.slow),
        pytest.param([("broker", step) for step in STEPS], id="broker", marks=pytest.mark.slow),
    ],
)
def test_a_job_outlives_kill_9(tmp_path, faults):
    with LiveFleet(tmp_path) as fleet, populated(fleet) as (trap, devices):
        for victim, step in faults:
            trap.set(step, getattr(fleet, f"kill_{victim}"))
            job_id = submit(fleet)
            assert trap.sprung.wait(60), (victim, step)
            assert getattr(fleet, victim).returncode == -signal.SIGKILL
            getattr(fleet, f"start_{victim}")()
            check_finished(fleet, devices, job_id)
        assert "torch" not in Path(f"/proc/{fleet.coordinator.pid}/maps").read_text()


@pytest.mark.slow
def test_a_coordinator_brings_back_the_broker_that_it_started(tmp_path):
    with LiveFleet(tmp_path, own_broker=False) as fleet, populated(fleet) as (trap, devices):
        [broker] = psutil.Process(fleet.coordinator.pid).children()
        trap.set(m.Ticket, broker.kill)
        check_finished(fleet, devices, submit(fleet))
        trap.set(m.Unmask, fleet.kill_coordinator)  # the whole tree
        job_id = submit(fleet)
        assert trap.sprung.wait(60)
        wait_for(lambda: not Mosquitto(fleet.home).running())
        fleet.start_coordinator()
        check_finished(fleet, devices, job_id)
        fleet.coordinator.terminate()
        assert fleet.coordinator.wait(20) == 0 and not Mosquitto(fleet.home).running()


def test_a_job_waits_out_a_disk_that_takes_no_writes(tmp_path):
    def allow(size):
        resource.prlimit(fleet.coordinator.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with LiveFleet(tmp_path, own_broker=False) as fleet, populated(fleet) as (trap, devices):
        trap.set(m.Unmask, lambda: allow(0))
        job_id = submit(fleet)
        wait_for(lambda: not fleet.client.fleet().health.ok)
        assert fleet.client.job(job_id).job.round == 0
        with pytest.raises(Unreachable, match="disk space"):
            fleet.token("late")
        allow(resource.RLIM_INFINITY)
        check_finished(fleet, devices, job_id)


@pytest.mark.slow
def test_a_job_waits_out_a_full_file_system_and_a_restart_on_it(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace for a small file system")
    fleet = LiveFleet(tmp_path, own_broker=False)
    small = 'cp -a "$0" "$0.seed" && mount -t tmpfs -o size=8m tmpfs "$0" && cp -a "$0.seed/." "$0"'
    supervised = f'{small} && while :; do "$@"; sleep 0.2; done'
    run = [*WAYSIDE, "coordinator", "run", "--fleet", fleet.home.path]
    with contextlib.ExitStack() as stack:
        stack.push(fleet)
        fleet.coordinator = fleet.spawn(
            "coordinator", ["unshare", "-rm", "sh", "-c", supervised, fleet.home.path, *run]
        )
        fleet.wait_until_ready()
        trap, devices = stack.enter_context(populated(fleet))
        ballast = Path(f"/proc/{fleet.coordinator.pid}/root{fleet.home.path}/ballast")

        def fill():
            with pytest.raises(OSError, match="No space"):
                ballast.write_bytes(bytes(9 << 20))

        trap.set(m.Unmask, fill)
        job_id = submit(fleet, rounds=4)
        wait_for(lambda: "disk is full" in (fleet.client.job(job_id).job.waiting or ""))
        [coordinator] = psutil.Process(fleet.coordinator.pid).children()
        os.kill(coordinator.pid, signal.SIGKILL)
        wait_for(lambda: fleet.log().count('"event": "running"') == 2 or "cannot be opened" in fleet.log())
        ballast.unlink()
        check_finished(fleet, devices, job_id, rounds=4)
