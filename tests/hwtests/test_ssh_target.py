"""A board over SSH, played by an sshd on loopback. Its relay takes the login's key away and gives it back."""

import getpass
import platform
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from fleet_core.errors import InputError
from hwtests.studies.agent_rig import until
from hwtests.targets import ssh
from hwtests.targets.inventory import load_inventory
from hwtests.targets.target import TargetError, end
from tests.firmware_profiles.logins import sshd
from tests.live import free_ports

OWN, OTHER = ("rsu-x86", "rsu-arm") if platform.machine() == "x86_64" else ("rsu-arm", "rsu-x86")


@pytest.fixture
def inventory(tmp_path):
    (tmp_path / "the board").mkdir()
    with sshd(tmp_path) as login:

        def write(**changes):
            entry = {
                "host": f"{getpass.getuser()}@127.0.0.1",
                "config": login.config.name,
                "profile": OWN,
                "folder": str(tmp_path / "the board"),
                "power_off": f"mv {login.public_key} {tmp_path}/off",
                "power_on": f"test ! -e {tmp_path}/off || mv {tmp_path}/off {login.public_key}",
                "console": "echo login:; sleep 3600",
            }
            (tmp_path / "lab.toml").write_text(tomli_w.dumps({"targets": {"board": entry | changes}}))
            return tmp_path / "lab.toml"

        yield write


def board(path):
    entry, profile = load_inventory(path)["board"]
    return ssh.SshTarget("board", profile, entry, path.with_name("console.log"))


def test_a_board_is_reached_again_after_its_relay_and_left_as_it_was(inventory, tmp_path, monkeypatch):
    monkeypatch.setattr(ssh, "OFF_S", 0)
    with (
        board(inventory()) as target,
        socket.create_server(("127.0.0.2", port := free_ports(1)[0])) as fleet,
    ):
        fleet.settimeout(60)
        target.route("127.0.0.2", (port,))
        there_and_back = target.reach(port)
        with (tmp_path / "log").open("wb") as log:
            running = target.spawn("echo up; sleep 3600", log)
        until(lambda: (tmp_path / "log").read_text(), "the command")
        target.cut_power(running)
        assert running.returncode is not None
        with socket.create_connection(("127.0.0.1", there_and_back)) as link:
            link.sendall(b"x")
            with fleet.accept()[0] as arrived:
                assert arrived.recv(1) == b"x"
        until(lambda: (tmp_path / "console.log").read_text() == "login:\n", "the console")
    assert not list((tmp_path / "the board").iterdir())


def test_a_relay_that_cuts_nothing_is_found_out(inventory, tmp_path, monkeypatch):
    monkeypatch.setattr(ssh, "OFF_S", 0)
    with board(inventory(power_off="true")) as target, (tmp_path / "log").open("wb") as log:
        running = target.spawn("sleep 3600", log)
        with pytest.raises(TargetError, match="still answers after power_off"):
            target.cut_power(running)
        end(running)


def test_a_profile_for_another_processor_is_refused(inventory):
    with pytest.raises(InputError, match="Give the board's own profile"), board(inventory(profile=OTHER)):
        pass


@pytest.mark.slow
def test_the_whole_suite_passes_over_ssh(inventory, tmp_path):
    flags = [f"--inventory={inventory()}", f"--junitxml={tmp_path}/junit.xml", "-o", "junit_family=xunit1"]
    command = [sys.executable, "-m", "pytest", "hwtests/hil", "-v", "--tb=short", *flags]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 0
    assert "the relay (real)" in (tmp_path / "report.html").read_text()
    assert not list((tmp_path / "the board").iterdir())
