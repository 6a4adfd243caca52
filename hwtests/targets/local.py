"""Targets on this machine: a process under a profile's limits, or one on an emulated ARM core."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

import psutil
from msgspec.structs import replace

from fleet_core.profile import Profile
from hwtests.targets.emulator import emulated_python
from hwtests.targets.target import Target, end

WEIGH_EVERY_S = 0.2


class _Here(Target):
    def open(self) -> None:
        self.folder = self.exits.enter_context(tempfile.TemporaryDirectory(prefix="wayside-hwtest-"))

    def shell(self, script: str) -> list[str]:
        """With as bare an environment as a board's, so that nothing of this checkout is found by accident."""
        return ["env", "-i", f"PATH={os.defpath}", f"HOME={self.folder}", "LANG=C.UTF-8", "sh", "-c", script]


class LocalTarget(_Here):
    """It has no more cores than the board, and is killed past the memory limit as the service would be."""

    hardware = "emulated limits"

    def __init__(self, name: str, profile: Profile) -> None:
        super().__init__(name, replace(profile, architecture=platform.machine()))
        self.python = os.path.realpath(sys.executable)
        self.description = f"this {platform.machine()} machine, under the limits of {profile.name}"

    def shell(self, script: str) -> list[str]:
        cores = sorted(os.sched_getaffinity(0))[: self.profile.cpu.cores]
        return ["taskset", "--cpu-list", ",".join(map(str, cores)), *super().shell(script)]

    def spawn(self, script: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
        process = super().spawn(script, log)
        threading.Thread(target=self._guard, args=(process, Path(log.name)), daemon=True).start()
        return process

    def _guard(self, process: subprocess.Popen[bytes], log: Path) -> None:
        """Files' pages are left out, since a cgroup would give those up before it killed."""
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [one.memory_info() for one in psutil.Process(process.pid).children(recursive=True)]
                if (
                    mib := sum(size.rss - size.shared for size in sizes) >> 20
                ) > self.profile.memory.limit_mib:
                    with log.open("a") as file:
                        print(f"killed at {mib} MiB, past the profile's limit", file=file)
                    end(process)
            time.sleep(WEIGH_EVERY_S)


class EmulatedTarget(_Here):
    hardware = "emulated processor"

    def __init__(self, name: str, profile: Profile, cache: Path) -> None:
        super().__init__(name, profile)
        self.description = f"{profile.cpu.core} under qemu-user, with the profile {profile.name}"
        self._cache = cache

    def open(self) -> None:
        self.python = str(emulated_python(self.profile.cpu.core, self._cache))
        super().open()
