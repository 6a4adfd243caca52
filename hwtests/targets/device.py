"""A target as a device of a fleet: its bundle installed, enrolled, and its agent started and stopped.

Its folder is laid out as a flashed board's: `slots/a`, `state` and `settings`.
"""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import tomli_w
from msgspec import to_builtins

from edge_agent.daemon.settings import ADDRESS_FILE
from hwtests.studies.agent_rig import AgentProcess, until
from hwtests.targets.target import Target, TargetError, end

T = TypeVar("T")

SLOT = "slots/a"
WAYSIDE = f"{SLOT}/bin/wayside"
THERMOMETER = "sysfs/class/thermal/thermal_zone0/temp"
PATIENCE_S = float(os.environ.get("WAYSIDE_HWTEST_PATIENCE_S", 900))  # only a failure waits this long
OFFLINE = "unshare --map-root-user --net"


class Device(AgentProcess):
    def __init__(self, target: Target, log: Path) -> None:
        self.target, self.name, self.log = target, target.name, log
        self.process, self.install_s = None, 0.0
        self._address: str | None = None

    def python_version(self) -> str:
        code = "import sys; print(*sys.version_info[:2], sep='.')"
        return self.target.run(shlex.join([self.target.python, "-c", code])).decode().strip()

    def can_go_offline(self) -> bool:
        """Whether its kernel lets a user start a command that has no network at all."""
        try:
            self.target.run(f"{OFFLINE} true")
        except TargetError:
            return False
        return True

    def install(self, bundle: Path) -> None:
        self.target.write("bundle.pyz", bundle.read_bytes())
        offline, began = OFFLINE if self.can_go_offline() else "", time.monotonic()
        self.target.run(f"{offline} {shlex.quote(self.target.python)} bundle.pyz {SLOT} && rm bundle.pyz")
        self.install_s = time.monotonic() - began

    def enrol(self, token: str, state: str = "state") -> str:
        return self.target.run(f"{WAYSIDE} agent enroll - --state {state}", token.encode()).decode()

    def configure(self, readings: str) -> None:
        """Its own profile, but for what would make a test wait on other programs or on the time of day."""
        profile = {
            key: {name: one for name, one in value.items() if one is not None}
            if isinstance(value, dict)
            else value
            for key, value in to_builtins(self.target.profile).items()
        }
        profile["quiet_hours"], profile["cpu"]["busy_share"] = [], 1.0
        folder = self.target.folder
        settings: dict[str, Any] = {
            "profile": f"{folder}/settings/profile.toml",
            "sysfs": f"{folder}/sysfs",
            "data": {"paths": [f"{folder}/readings.csv"], "quantity": "speed"},
            "http": {"port": 0},
        }
        self.target.write("readings.csv", readings.encode())
        self.target.write("settings/profile.toml", tomli_w.dumps(profile).encode())
        self.target.write("settings/agent.toml", tomli_w.dumps(settings).encode())
        self.show_temperature(self.target.profile.heat.resume_c - 10)

    def show_temperature(self, celsius: float) -> None:
        """The agent reads this in place of the board's sensor."""
        self.target.write(THERMOMETER, b"%d\n" % (1000 * celsius))

    def start(self, prelude: str = "", wrapper: Sequence[str] = ()) -> Self:
        """`wrapper` is a command that starts the agent in its own way, as the launcher does."""
        assert not prelude, "an installed agent runs as it is"
        self.target.run(f"rm -f state/{ADDRESS_FILE}")
        command = wrapper or [WAYSIDE, "agent", "run", "settings/agent.toml", "--state", "state"]
        with self.log.open("ab") as log:
            self.process, self._address = self.target.spawn(f"exec {shlex.join(command)}", log), None
        return self

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        """As `until`, but it gives up at once if the agent has ended."""

        def alive() -> T | None:
            if self.process and self.process.poll() is not None:
                raise TargetError(f"{self.name}: the agent ended with status {self.process.returncode}")
            return condition()

        return until(alive, f"{what} on {self.name}", PATIENCE_S)

    def ready(self) -> Self:
        self.wait(lambda: self.report().uplink == "connected", "the agent to connect")
        return self

    def cut_power(self) -> None:
        assert self.process
        self.target.cut_power(self.process)

    def kill(self) -> None:
        if self.process:
            end(self.process)
            self.process = None

    @property
    def address(self) -> str:
        if not self._address:
            if not (url := self.target.read(f"state/{ADDRESS_FILE}")).endswith("\n"):
                raise OSError("the agent is not listening yet")
            self._address = f"127.0.0.1:{self.target.reach(int(url.rpartition(':')[2]))}"
        return self._address

    def call(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        try:
            return super().call(path, body, headers)
        except OSError:
            self._address = None  # a launcher may have started it again, on another port
            raise
