"""What the tests may do with any target: run shell commands in a folder of their own, and reach its ports."""

import contextlib
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import IO, Literal, Self

from fleet_core.profile import Profile

Hardware = Literal["real", "emulated processor", "emulated limits"]

COMMAND_LIMIT_S = 3600  # compiling the kernels under emulation on a busy machine
# Closing its input kills the command and all that it started, so nothing outlives a test run or a lost connection.
_LEASHED = (
    "exec 3<&0; setsid sh -c {} </dev/null 3<&- & p=$!; (cat <&3; kill -9 -$p $p) >/dev/null 2>&1 & wait $p"
)


class TargetError(Exception):
    """A command failed on a target. The message holds its last output."""


class Target(ABC):
    hardware: Hardware
    description: str  # for the report
    folder: str  # absolute. Commands start in it, and it is removed at the end
    python: str
    power_cut = "kill -9"  # what `cut_power` really does

    def __init__(self, name: str, profile: Profile) -> None:
        self.name, self.profile = name, profile
        self.exits = contextlib.ExitStack()

    @abstractmethod
    def open(self) -> None:
        """Makes `folder`, and leaves on `exits` whatever undoes its work."""

    @abstractmethod
    def shell(self, script: str) -> list[str]:
        """The command, on this machine, that runs `script` on the target."""

    def route(self, host: str, ports: tuple[int, ...]) -> str:
        """The name under which the target reaches these ports of a loopback address of this machine."""
        return host

    def reach(self, port: int) -> int:
        """The port on this machine's loopback that leads to one on the target's."""
        return port

    def cut_power(self, running: subprocess.Popen[bytes]) -> None:
        """Ends `running` with no warning, and returns once the target takes commands again."""
        end(running)

    def run(self, script: str, given: bytes = b"") -> bytes:
        """The output of `script`, which reads `given`."""
        done = subprocess.run(self._inside(script), input=given, capture_output=True, timeout=COMMAND_LIMIT_S)
        if done.returncode:
            said = (done.stdout + done.stderr).decode(errors="replace")[-3000:]
            raise TargetError(f"{self.name}: `{script}` ended with status {done.returncode}:\n{said}")
        return done.stdout

    def read(self, path: str) -> str:
        """Empty if there is no such file."""
        return self.run(f"cat {shlex.quote(path)} 2>/dev/null || true").decode(errors="replace")

    def write(self, path: str, data: bytes) -> None:
        """No reader sees half of it."""
        folder, whole, draft = map(shlex.quote, (str(Path(path).parent), path, f"{path}.draft"))
        self.run(f"mkdir -p {folder} && cat > {draft} && mv {draft} {whole}", data)

    def spawn(self, script: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
        return leashed(script, self._inside, log)

    def _inside(self, script: str) -> list[str]:
        return self.shell(f"cd {shlex.quote(self.folder)} || exit; {script}")

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.exits.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.exits.close()


def leashed(script: str, shell: Callable[[str], list[str]], log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Runs until it ends or is given to `end`."""
    command = shell(_LEASHED.format(shlex.quote(script)))
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)


def end(process: subprocess.Popen[bytes]) -> None:
    """`kill -9` of all that a spawned command started."""
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:  # its connection is dead
        process.kill()
        process.wait()
