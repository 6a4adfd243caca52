"""Real bundles, agents, Mosquitto and a coordinator: a release that crashes, then a good one with power cuts."""

import contextlib
import datetime as dt
import json
import platform
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from coordinator.api.requests import Plan
from edge_agent.enrolment import load_credentials
from edge_agent.readings.child import peak_mib
from edge_agent.scheduler.budget import DataBudget
from edge_agent.updater.download import download
from edge_agent.updater.line import Line
from firmware_profiles import load_profile
from firmware_profiles.bundle.build import build_bundle, pack
from firmware_profiles.release.rollout import describe_bundles
from hwtests.studies.agent_rig import MAIN, TIRELESS, AgentProcess, until
from tests.edge_agent.daemon.roads import DAY, artifact, job_with, readings
from tests.edge_agent.updater.rig import PYTHON, Board
from tests.live import LiveFleet

LONG_S = 900


def crashing(bundle, profile, version, folder):
    """The same wheels, but for an agent that fails once it has opened the readings and the ledger."""
    with zipfile.ZipFile(bundle) as archive:
        wheels = [folder / name for name in archive.namelist() if name.endswith(".whl")]
        archive.extractall(folder)
    with zipfile.ZipFile(wheels[-1]) as own:
        files = {name: own.read(name) for name in own.namelist()}
    files["edge_agent/daemon/agent.py"] += b"\nAgent.run = lambda *_: 1 / 0\n"
    with zipfile.ZipFile(wheels[-1], "w", zipfile.ZIP_DEFLATED) as own:
        for name, data in files.items():
            own.writestr(name, data)
    pack(wheels, profile, PYTHON, version, folder / "crashing.pyz")
    return folder / "crashing.pyz"


def train(fleet, agent):
    """A noised job with two more agents, so that the board has a ledger and a model to lose."""
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(AgentProcess(fleet.enrol(f"peer-{n}")).start()) for n in (1, 2)]
        for one in (agent, *peers):
            until(one.report, "an agent", LONG_S)
            one.push(readings(0, DAY))
        job = job_with("privacy.epsilon=50", "rounds=2", "timing.gather_s=30", "timing.answer_s=20")
        fleet.wait_until_ended(fleet.client.submit(Plan(name="roads", job=job), artifact()).id, LONG_S)
        until(lambda: all(one.finished for one in agent.report().jobs), "the job to end", LONG_S)


def belongings(board, agent):
    report = until(agent.report, "the agent", LONG_S)
    assert report.epsilon_spent > 0 and len(agent.bulletin().sensors) == 2
    ledger = json.loads((board.state / "ledger.json").read_text())
    return load_credentials(board.state).identity, report.sensors, report.newest_reading, ledger


def bytes_to_fetch(board, held, wanted, folder):
    folder.mkdir()
    (folder / held.name).hardlink_to(held)
    line = Line(load_credentials(board.state), budget := DataBudget(None))
    download(line, describe_bundles([wanted]).builds[0], folder)
    return budget.spent(dt.date.today())


def updater_peak_mib(board):
    code = "import atexit; from edge_agent.readings.child import peak_mib; atexit.register(lambda: print(peak_mib()))"
    command = [board.slots / board.boot.active / "bin/python", "-c", f"{code}\n{MAIN}", "update", "check"]
    command += ["--root", board.root, "--state", board.state, "--settings", board.settings]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.slow
def test_a_board_ends_on_a_working_release_with_its_identity_readings_and_ledger(tmp_path):
    (profile_file := tmp_path / "board.toml").write_text(TIRELESS.replace("x86_64", platform.machine()))
    profile = load_profile(str(profile_file))
    first, good = (build_bundle(profile, PYTHON, tmp_path, version) for version in ("1.0", "1.2"))
    bad = crashing(first, profile, "1.1", tmp_path / "bad")

    def update(*words):
        done = fleet.wayside("update", *words, *["--keys", tmp_path / "keys"] * (words[0] != "status"))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def told():
        return next(one for one in json.loads(update("status", "--json"))["devices"] if one["name"] == "rsu")

    def cut_power_when(condition, what):
        end = time.monotonic() + LONG_S
        while not condition():
            assert time.monotonic() < end, f"{what}\n{board.log}"
            time.sleep(0.002)
        board.power_off()

    def settled(version):
        board.wait(
            lambda: board.version_in(board.boot.active) == version and not board.boot.trial, version, LONG_S
        )
        until(lambda: agent.report().uplink == "connected", "the uplink", LONG_S)
        assert belongings(board, agent) == before

    with LiveFleet(tmp_path) as fleet:
        update("init")
        with Board(tmp_path / "rsu", fleet.token("rsu"), fleet.home.path) as board:
            subprocess.run([sys.executable, "-I", first, board.slots / "a"], check=True)
            shutil.copy(board.slots / "a/lib/edge_agent/updater/launcher.py", board.root)
            (board.settings / "agent.toml").write_text(f'profile = "{profile_file}"\nhttp.port = 0')
            (board.settings / "updates.toml").write_text("settle_s = 5\nretry_s = 2\npause_s = 1")
            board.power_on()
            agent = AgentProcess(board.state)
            train(fleet, agent)
            before = belongings(board, agent)

            board.power_off()
            update("publish", bad, "--device", "rsu")
            board.power_on()
            cut_power_when(lambda: any(board.slots.glob("bundles/*.part")), "the download")
            board.power_on().wait(
                lambda: board.boot.failures.get("1.1") == ["exited with status 1"], "1.1", LONG_S
            )
            settled("1.0")
            assert "ZeroDivisionError" in board.log
            until(lambda: told()["state"] == "failed", "the failure to be told", LONG_S)

            board.power_off()
            update("publish", good, "--device", "rsu")
            fetched = bytes_to_fetch(board, first, good, tmp_path / "held")
            print(f"bundle {good.stat().st_size:,} bytes; {fetched:,} to fetch beside the one before")
            assert fetched < good.stat().st_size / 50
            for what, condition in {
                "downloaded": lambda: "1.2" in board.boot.failures,
                "unpacking": lambda: (board.slots / "b/.wheel").exists(),
                "staged": lambda: board.boot.trial,
                "on trial": lambda: (
                    board.boot.boots and board.log.rpartition("trying 1.2")[2].count("listening")
                ),
                "passed": lambda: board.boot.active == "b",
            }.items():
                board.power_on()
                cut_power_when(condition, what)
            board.power_on()
            settled("1.2")
            until(lambda: told()["running"] == "1.2", "the success to be told", LONG_S)

            launcher_mib = peak_mib(board.process.pid)
            board.power_off()
            print(f"launcher {launcher_mib:.1f} MiB; updater {updater_peak_mib(board):.1f} MiB")
            update("withdraw", "1.2")
            board.power_on()
            settled("1.0")
