"""The first-boot hook, on stock boot files and on those that Raspberry Pi Imager has customized."""

import subprocess

import pytest
import yaml

from firmware_profiles.flash.hook import hook_files
from fleet_core.errors import InputError

LINE = b"console=tty1 root=PARTUUID=1234abcd-02 rootwait"
IMAGER = b" systemd.run=/boot/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
BOOKWORM = {"cmdline.txt": LINE + b" init=/usr/lib/raspberrypi-sys-mods/firstboot\r\n"}
TRIXIE = {
    "cmdline.txt": LINE + b" resize\n",
    "meta-data": b"",
    "user-data": b"#cloud-config\n#hostname: pi\n",
}
CUSTOMIZED = {"cmdline.txt": LINE + IMAGER, "firstrun.sh": b"#!/bin/bash\nset_up_wifi\nexit 0\n"}


def test_bookworms_script_takes_itself_off_the_command_line(tmp_path):
    files = hook_files(BOOKWORM, "card")
    assert files["cmdline.txt"].count(b"\n") == 1 and b"\r" not in files["cmdline.txt"]
    assert b" systemd.run=/boot/firmware/wayside/firstrun.sh " in files["cmdline.txt"]
    (tmp_path / "cmdline.txt").write_bytes(files["cmdline.txt"])
    (edit,) = (line for line in files["wayside/firstrun.sh"].splitlines() if line.startswith(b"sed"))
    subprocess.run(
        ["sh", "-c", edit.replace(b"/boot/firmware/cmdline", b"cmdline")], cwd=tmp_path, check=True
    )
    words = (tmp_path / "cmdline.txt").read_bytes().split()
    assert words == [b"cgroup_enable=memory", *BOOKWORM["cmdline.txt"].split()]


def test_imagers_script_keeps_its_hook_and_runs_ours_before_it_exits():
    files = hook_files(CUSTOMIZED, "card")
    assert files["cmdline.txt"] == b"cgroup_enable=memory " + LINE + IMAGER + b"\n"
    first, ours, *rest = files["firstrun.sh"].splitlines()
    assert [first, *rest] == CUSTOMIZED["firstrun.sh"].splitlines() and ours.endswith(b"provision.py arm")


def test_trixie_uses_cloud_init_and_keeps_the_users_own():
    files = hook_files(TRIXIE, "card")
    assert b"systemd.run" not in files["cmdline.txt"] and files["user-data"].startswith(TRIXIE["user-data"])
    (ours,) = yaml.safe_load(files["user-data"])["bootcmd"]
    own = {"hostname": "no", "users": [{"name": "ann", "passwd": "$y$: #"}], "bootcmd": [["echo", "a b"]]}
    merged = hook_files(TRIXIE | {"user-data": b"#cloud-config\n" + yaml.dump(own).encode()}, "card")[
        "user-data"
    ]
    assert merged.startswith(b"#cloud-config\n")
    assert yaml.safe_load(merged) == own | {"bootcmd": [["echo", "a b"], ours]}


def test_a_trixie_card_that_has_booted_is_past_cloud_init():
    assert b"systemd.run=" in hook_files(TRIXIE | {"cmdline.txt": LINE}, "card")["cmdline.txt"]


@pytest.mark.parametrize("held", [BOOKWORM, TRIXIE, CUSTOMIZED])
def test_hooking_twice_is_hooking_once(held):
    once = hook_files(held, "card")
    assert hook_files(held | once, "card") == once


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"user-data": b"#cloud-config\na: [\n"}, "user-data is not YAML"),
        ({"user-data": b"#!/bin/sh\n"}, "does not begin with #cloud-config"),
        ({"user-data": b"#cloud-config\nbootcmd: reboot"}, "bootcmd a list"),
        ({"user-data": b"\xff\xfe#"}, "not UTF-8"),
        ({"cmdline.txt": b""}, "no root="),
        ({"cmdline.txt": LINE + b" systemd.run=/mine.sh"}, "already has systemd.run=/mine.sh"),
    ],
)
def test_boot_files_that_cannot_be_joined_are_refused(change, words):
    with pytest.raises(InputError, match=words):
        hook_files(TRIXIE | change, "card")
