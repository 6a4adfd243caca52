"""Real agents, Mosquitto and a coordinator: one agent is killed in mid-round, or its disk fills up."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from coordinator.api.requests import Plan
from hwtests.studies.agent_rig import AgentProcess, until
from tests.edge_agent.daemon.roads import DAY, artifact, job_with, readings, speed, time_of
from tests.edge_agent.daemon.test_service import WITHOUT
from tests.live import WAYSIDE, LiveFleet, free_ports

# Notes each charge to the ledger once it is on disk, and dies on the way out of the given message.
FAULT = """
import os, edge_agent.daemon.start as start
def plant(lean=start.start_lean):
    lean()
    from edge_agent.daemon.live_device import LiveDevice
    from edge_agent.privacy.ledger import Ledger
    def receive(self, peer, message, now, real=LiveDevice.receive):
        outgoing = real(self, peer, message, now)
        if type(message).__name__ == {step!r}:
            os.kill(os.getpid(), 9)
        return outgoing
    def charge(self, job_id, privacy, rho, real=Ledger.charge):
        real(self, job_id, privacy, rho)
        print("charged", job_id, rho, flush=True)
    LiveDevice.receive, Ledger.charge = receive, charge
start.start_lean = plant
"""
LATER = ("Offer", "Bundle", "Model", "Serve", "Train", "Ticket", "Unmask", "Trial", "Finish")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """With two agents, so that a job needs the third, which each test brings."""
    with LiveFleet(tmp_path_factory.mktemp("fleet")) as fleet, contextlib.ExitStack() as stack:
        for name in ("peer-1", "peer-2"):
            subprocess.run(
                [*WAYSIDE, "agent", "enroll", fleet.token(name), "--state", fleet.root / name], check=True
            )
        peers = [stack.enter_context(AgentProcess(fleet.root / f"peer-{n}").start(WITHOUT)) for n in (1, 2)]
        for peer in peers:
            peer.ready().push(readings(0, DAY))
        yield fleet


def submit(fleet):
    job = job_with("privacy.epsilon=50", "rounds=3")
    return fleet.client.submit(Plan(name="roads", job=job), artifact()).id


def check_served(fleet, agent, job_id):
    job = fleet.wait_until_ended(job_id).job
    assert (job.state, job.round) == ("finished", 3)
    assert job.version > 0
    until(
        lambda: any(one.job == job_id and one.served == job.served for one in agent.report().jobs),
        "the model",
    )
    until(lambda: agent.bulletin().model, "a forecast by a model")


@pytest.mark.parametrize("step", ["Relay", *(pytest.param(step, marks=pytest.mark.slow) for step in LATER)])
def test_kill_9_at_a_step_loses_nothing_and_the_job_finishes(fleet, step):
    state, log = fleet.enrol(step.lower()), fleet.root / f"{step}.csv"
    log.write_text(
        "time,n1,n2\n" + "".join(f"{time_of(t)},{speed('n1', t)},{speed('n2', t)}\n" for t in range(DAY))
    )
    with AgentProcess(state, f"data.paths={log}") as agent:
        job_id = submit(fleet)
        assert agent.start(FAULT.format(step=step)).process.wait(90) == -9, agent.log.read_text()
        agent.start(FAULT.format(step=None)).ready()
        check_served(fleet, agent, job_id)
        counts = agent.report().readings
        assert (counts.stored, counts.repeated, counts.corrected) == (2 * DAY, 0, 0)
        assert agent.stop() == 0
    lines = [line.split() for line in agent.log.read_text().splitlines()]
    charges = [float(line[2]) for line in lines if line[:2] == ["charged", str(job_id)]]
    accounts = json.loads((state / "ledger.json").read_text())["accounts"]
    assert accounts[f"{job_id}/device"]["rho"] == pytest.approx(sum(charges), rel=1e-9)


@contextlib.contextmanager
def small_disk(mount):
    """An 8 MB file system at `mount`, for processes run with the wrapper. Yields that, and a path to it."""
    mount.mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && read -r _'
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    command = ["unshare", "-Urm", "sh", "-c", script, mount]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces, to mount a small file system")
        wrapper = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)]
        yield wrapper, Path(f"/proc/{holder.pid}/root{mount}")


@pytest.mark.slow
def test_with_a_full_disk_it_forecasts_restarts_and_finishes_the_job_once_there_is_room(fleet):
    enrolled, mount = fleet.enrol("cramped"), fleet.root / "card"
    with small_disk(mount) as (wrapper, disk), AgentProcess(mount, f"http.port={free_ports(1)[0]}") as agent:
        shutil.copytree(enrolled, disk, dirs_exist_ok=True)
        assert agent.start(wrapper=wrapper).ready().push(readings(0, DAY)) == 200
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(9 << 20))
        job_id = submit(fleet)
        for _ in range(2):
            assert agent.push(readings(DAY, 8 * DAY)) == 507
            assert agent.bulletin().sensors[0].last_time == time_of(8 * DAY - 1)
            agent.kill()
            with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
                filler.write(bytes(1 << 20))
            assert agent.start(wrapper=wrapper).ready().report().readings.stored == 2 * DAY
        assert agent.push(readings(DAY, 8 * DAY)) == 507
        until(
            lambda: "ledger cannot be written" in (fleet.client.device("cramped").why_not or ""), "the reason"
        )
        (disk / "filler").unlink()
        check_served(fleet, agent, job_id)
        until(lambda: not agent.report().problems, "the writes that were put off")
        agent.kill()
        assert agent.start(wrapper=wrapper).ready().report().readings.stored == 16 * DAY
        assert agent.bulletin().model
