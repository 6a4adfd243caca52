"""A real agent process, driven through its command line and its HTTP interface."""

import contextlib
import http.client
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from edge_agent.daemon.report import Report
from edge_agent.daemon.settings import ADDRESS_FILE
from edge_agent.serving.bulletin import Bulletin

T = TypeVar("T")

MAIN = "from wayside.cli.main import main; main()"
# Whatever else the machine is doing, training must not wait for it.
TIRELESS = """name = "tireless"
architecture = "x86_64"
cpu.busy_share = 1.0
heat = {pause_c = 125, resume_c = 124}
power.least_battery_share = 0
"""


def until(condition: Callable[[], T | None], what: str, limit_s: float = 90) -> T:
    """The first true value of `condition`. An agent that is not listening counts as false."""
    end = time.monotonic() + limit_s
    while time.monotonic() < end:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise TimeoutError(f"waited {limit_s:g} s for {what}")


class AgentProcess:
    def __init__(self, state: Path, *overrides: str) -> None:
        self.state, self.log = state, state.with_name(f"{state.name}.log")
        self.overrides = ["http.port=0", "readings.poll_s=0.2", *overrides]
        self._profile = state.with_name("tireless.toml")
        self._profile.write_text(TIRELESS)
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, prelude: str = "", wrapper: Sequence[str] = ()) -> Self:
        """`prelude` is Python that runs first, as to plant a fault. `wrapper` is a command that runs the agent."""
        (self.state / ADDRESS_FILE).unlink(missing_ok=True)
        command = [*wrapper, sys.executable, "-c", f"{prelude}\n{MAIN}", "agent", "run"]
        command += ["--state", str(self.state), "--profile", str(self._profile)]
        command += [word for override in self.overrides for word in ("--set", override)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        return self

    def ready(self) -> Self:
        assert self.process
        process = self.process
        until(lambda: process.poll() is not None or self.report(), "the agent to listen")
        if process.returncode is not None:
            raise RuntimeError(self.log.read_text())
        return self

    def stop(self) -> int:
        assert self.process
        self.process.terminate()
        return self.process.wait(30)

    def kill(self) -> None:
        """`kill -9` of the agent and its reader."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def address(self) -> str:
        fixed = [one.partition("=")[2] for one in self.overrides if one.startswith("http.port=")][-1]
        if fixed != "0":
            return f"127.0.0.1:{fixed}"
        if address := (self.state / ADDRESS_FILE).read_text().strip().removeprefix("http://"):
            return address
        raise OSError("the address is being written")

    def call(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        """On a new connection, as curl would."""
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def push(self, readings: Sequence[dict[str, Any]]) -> int:
        return self.call("/readings", msgspec.json.encode(readings))[0]

    def report(self) -> Report:
        return msgspec.json.decode(self.call("/status")[1], type=Report)

    def bulletin(self) -> Bulletin:
        return msgspec.json.decode(self.call("/forecast?fresh")[1], type=Bulletin)
