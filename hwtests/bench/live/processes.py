"""Starts a benchmark's processes, waits on them, reads their CPU time, and ends them."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import psutil

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
PATIENCE_S = 1200.0
LOG_TAIL = 2000


class Processes:
    """Each runs in a group of its own, and logs to `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str] = {}) -> None:
        self.folder, self.environment = folder, {**os.environ, **environment}
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Sequence[object]) -> psutil.Process:
        with (self.folder / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        return psutil.Process(self._running[name].pid)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_for(self, condition: Callable[[], T | None], what: str, every_s: float = 0.02) -> T:
        """The condition's first true value. Fails at once, with its log, if a process does."""
        end = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            for name, process in self._running.items():
                if process.poll():
                    raise RuntimeError(f"{name} failed before {what}:\n{self.log(name)[-LOG_TAIL:]}")
            if time.monotonic() > end:
                raise TimeoutError(f"waited {PATIENCE_S:g} s for {what}")
            time.sleep(every_s)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(True) if process.returncode is None else ():
                    child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """Of these processes alone."""
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def family_cpu_s(processes: Iterable[psutil.Process]) -> float:
    """Of these processes and all that they have started, living or not."""
    total = 0.0
    for process in processes:
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
    return total


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
