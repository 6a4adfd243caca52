"""A flashed image joins the fleet by itself, and a running one by `wayside deploy`. All of it is emulated."""

import json
import os
import shutil
import subprocess
import time

import pytest

from hwtests.boot import debian
from hwtests.boot.disk import boot_partition
from hwtests.boot.machine import FLEET_ADDRESS, Machine, powered
from tests.firmware_profiles.logins import Login
from tests.live import LiveFleet, free_ports

LIMIT_S = 45 * 60
# Profile, core, memory in MiB, and the service's limit in MiB: the profile's plus 320, within 90% of the board's.
PI_3 = ("pi3", "cortex-a53", 1024, 704)
ZERO_2 = ("pi-zero-2w", "cortex-a53", 512, 460)


@pytest.fixture
def fleet(tmp_path, record_property):
    if missing := [tool for tool in debian.TOOLS if not shutil.which(tool)]:
        pytest.skip(f"no {missing[0]}: apt install mmdebstrap mtools e2fsprogs kmod systemd qemu-system-arm")
    if os.geteuid():
        pytest.skip("building the Debian image needs root")
    record_property("target", "emulated: qemu-system-aarch64")
    with LiveFleet(tmp_path, "bind=127.0.0.1", host=FLEET_ADDRESS) as live:
        yield live
    for image in tmp_path.glob("*.img"):
        image.unlink()


@pytest.mark.parametrize(
    ("release", "board"), [("bookworm", ZERO_2), ("trixie", PI_3)], ids=["bookworm", "trixie"]
)
def test_a_flashed_image_joins_with_no_typing_through_a_power_cut(fleet, release, board, record_property):
    image = fleet.root / "card.img"
    done = fleet.wayside(
        "flash", debian.base_image(release), "--profile", board[0], "--name", "rsu-1", "--out", image
    )
    assert done.returncode == 0, done.stderr
    with powered(machine_for(fleet, image, board)) as machine:
        machine.run_until(lambda: "Starting wayside-install" in machine.console(), "the install", LIMIT_S)
        time.sleep(40)  # long enough for the first boot's marks to reach the disk, and too short to install
        machine.cut_power()
        assert "wayside" in boot_partition(image).names()
        machine.power_on()
        started = time.monotonic()
        check_joined(fleet, machine, board)
        record_property("emulated seconds from power to fleet status", round(time.monotonic() - started))
    assert "wayside" not in boot_partition(image).names()
    assert b"systemd.run" not in boot_partition(image).read("cmdline.txt")


def test_deploy_sets_a_running_board_up_through_sudo(fleet):
    image, login = fleet.root / "card.img", Login(fleet.root, *free_ports(1))
    subprocess.run(["cp", "--sparse=always", debian.base_image("bookworm"), image], check=True)
    boot_partition(image).write("login.pub", login.public_key)
    boot_partition(image).write("host", login.host_key)
    with powered(machine_for(fleet, image, PI_3, login.port)) as machine:
        machine.run_until(lambda: "Server listening" in machine.console(), "sshd", LIMIT_S)
        done = fleet.wayside(
            "deploy", "pi@127.0.0.1", "--ssh-config", login.config, "--name", "rsu-1", "--profile", "pi3"
        )
        assert done.returncode == 0, done.stderr
        check_joined(fleet, machine, PI_3)


def machine_for(fleet, image, board, ssh_port=None):
    settings = fleet.home.settings
    return Machine(image, (settings.api_port, settings.broker_port), board[1], board[2], ssh_port)


def check_joined(fleet, machine, board):
    machine.run_until(lambda: "done" in machine.observations(), "the agent", LIMIT_S)
    machine.run_until(lambda: fleet.client.device("rsu-1").heard_at, "its heartbeat", 600)
    (device,) = json.loads(fleet.wayside("fleet", "status", "--json").stdout)["devices"]
    assert device["name"] == "rsu-1" and device["state"] in ("idle", "paused")
    assert machine.observations() == {
        "ActiveState": "active",
        "NRestarts": "0",
        "WatchdogUSec": "2min",
        "user": "wayside",
        "CapEff": "0000000000000000",
        "NoNewPrivs": "1",
        "Seccomp": "2",
        "system": "ro",
        "memory.max": str(board[3] << 20),
        "cpu.max": "200000 100000",
        "tokens": "0",
        "compiles": "0",
        "done": "yes",
    }
