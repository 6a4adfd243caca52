"""A board over SSH. It needs python3 and no root, and reaches the test fleet through the connection itself."""

import contextlib
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

from fleet_core.errors import InputError
from fleet_core.profile import Profile
from hwtests.studies.agent_rig import until
from hwtests.targets.inventory import Entry
from hwtests.targets.target import Target, TargetError, end, leashed

OFF_S = 2.0  # for the supply's capacitors to drain
BOOT_S = 300.0
RELAY_S = 60.0
_LOOK = "uname -m; cat /proc/device-tree/model 2>/dev/null || uname -n"


class SshTarget(Target):
    python = "python3"

    def __init__(self, name: str, profile: Profile, entry: Entry, console_log: Path) -> None:
        super().__init__(name, profile)
        self.hardware = "emulated processor" if entry.emulated else "real"
        self.description = f"{entry.host} over SSH, with the profile {profile.name}"
        if entry.power_off:
            self.power_cut = "the relay"
        self._entry, self._console_log, self._ssh = entry, console_log, entry.ssh()
        self._tunnels: dict[str, subprocess.Popen[bytes]] = {}  # by ssh's flags
        self._reached: dict[int, int] = {}

    def open(self) -> None:
        if self._entry.console:
            with self._console_log.open("wb") as log:
                self.exits.callback(
                    end, leashed(self._entry.console, lambda script: ["sh", "-c", script], log)
                )
        machine, _, model = self._ask(_LOOK).partition("\n")
        if machine != self.profile.architecture:
            raise InputError(
                f"{self.name}: it is {machine}, but the profile {self.profile.name} is for "
                f"{self.profile.architecture}. Give the board's own profile in the inventory"
            )
        self.description = f"{model} over SSH, with the profile {self.profile.name}"
        # Not in /tmp, which a power cut may empty.
        self.folder = self._ask(
            f'cd {shlex.quote(self._entry.folder or ".")} && mktemp -d "$PWD/wayside-hwtest.XXXXXX"'
        )
        self.exits.callback(self._tidy)

    def shell(self, script: str) -> list[str]:
        return self._ssh.command(shlex.join(["sh", "-c", script]))

    def route(self, host: str, ports: tuple[int, ...]) -> str:
        for port in ports:
            self._tunnel(f"-R127.0.0.1:{port}:{host}:{port}")
        return "localhost"  # which every fleet's certificate names

    def reach(self, port: int) -> int:
        if port not in self._reached:
            with socket.create_server(("127.0.0.1", 0)) as free:
                ours = free.getsockname()[1]
            self._tunnel(f"-L127.0.0.1:{ours}:127.0.0.1:{port}")
            self._reached[port] = ours
        return self._reached[port]

    def cut_power(self, running: subprocess.Popen[bytes]) -> None:
        if not (self._entry.power_off and self._entry.power_on):
            end(running)
            return
        try:
            self._switch(self._entry.power_off)
            time.sleep(OFF_S)
            if self._answers():
                raise TargetError(f"{self.name}: it still answers after power_off. Check the relay's command")
            for process in (running, *self._tunnels.values()):
                process.kill()  # its far end is gone, and TCP would take minutes to learn that
                end(process)
        finally:
            self._switch(self._entry.power_on)
        until(self._answers, f"{self.name} to boot", BOOT_S)
        for flag in list(self._tunnels):
            self._tunnel(flag)

    def _ask(self, script: str) -> str:
        with Path(os.devnull).open("rb") as nothing:
            return self._ssh.run(script, nothing).decode(errors="replace").strip("\0\n")

    def _answers(self) -> bool:
        with contextlib.suppress(InputError):
            return self._ask("echo up") == "up"
        return False

    def _switch(self, command: str) -> None:
        done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=RELAY_S)
        if done.returncode:
            raise TargetError(f"{self.name}: `{command}` ended with status {done.returncode}: {done.stderr}")

    def _tunnel(self, flag: str) -> None:
        command = self._ssh.command(
            "echo up; cat", flag, "-oClearAllForwardings=no", "-oExitOnForwardFailure=yes"
        )
        pipe = subprocess.PIPE
        tunnel = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._tunnels[flag] = tunnel
        assert tunnel.stdout
        with tunnel.stdout:
            if tunnel.stdout.readline() != b"up\n":
                raise InputError(
                    f"{self.name}: ssh {flag} failed. Set AllowTcpForwarding yes in its sshd_config"
                )

    def _tidy(self) -> None:
        for tunnel in self._tunnels.values():
            tunnel.terminate()
            end(tunnel)
        with contextlib.suppress(InputError):  # a board that has died is reported by the test that met it
            self._ask(f"rm -rf {shlex.quote(self.folder)}")
