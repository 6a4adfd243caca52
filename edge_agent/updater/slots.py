"""Fills the spare slot, and hands it to the launcher for a trial. The slot in service is never touched."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from edge_agent.updater.choice import NOT_INSTALLED
from edge_agent.updater.launcher import Boot, die_with_parent
from edge_agent.updater.line import Waiting
from fleet_core import release as r
from fleet_core.errors import InputError

RESERVE_BYTES = 128 << 20  # for compiled code, and so that the agent can go on storing readings
INSTALL_S = 3600.0


class Slots:
    def __init__(self, root: Path) -> None:
        self._path = root / "slots"
        self.bundles = self._path / "bundles"
        self.bundles.mkdir(exist_ok=True)
        # The installer inherits the lock, so one that outlives a killed updater is not raced by the next.
        self._lock = os.open(self.bundles, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise InputError(f"{root}: another update is under way. Wait for it") from None
        self.boot = Boot.load(self._path)
        for slot in {self.boot.active, *self.boot.versions}:
            if version := self.boot.versions.pop(slot, "") or self._flashed_version(slot):
                self.boot.versions[slot] = version

    def close(self) -> None:
        os.close(self._lock)

    def check_room(self, build: r.Build, held_bytes: int) -> None:
        spare = (self._path / self.boot.spare).rglob("*")
        free = shutil.disk_usage(self._path).free + sum(path.lstat().st_size for path in spare)
        if free < (needed := build.size_bytes - held_bytes + build.installed_bytes + RESERVE_BYTES):
            raise Waiting(f"it needs {needed >> 20} MiB in {self._path}, and {free >> 20} are free")

    def install(self, bundle: Path, version: str, compile_now: bool) -> None:
        """Counted as a failure until it is done, so that a release that brings the board down is given up."""
        boot, slot = self.boot, self._path / self.boot.spare
        boot.versions.pop(boot.spare, None)
        self.note_failure(version, "the installation was interrupted")
        fault = self._run_installer(bundle, slot, compile_now)
        boot.failures[version].pop()
        if fault:
            self.note_failure(version, fault)
            shutil.rmtree(slot, ignore_errors=True)
        else:
            boot.versions[boot.spare] = version
            self.begin_trial()

    def begin_trial(self) -> None:
        self.boot.trial, self.boot.boots = self.boot.spare, 0
        self.boot.save(self._path)

    def note_failure(self, version: str, why: str) -> None:
        self.boot.failures.setdefault(version, []).append(f"{NOT_INSTALLED}: {why}")
        self.boot.save(self._path)

    def tidy(self, index: r.Index) -> None:
        """The launcher must never fall back on a withdrawn release."""
        boot, offered = self.boot, {release.version for release in index.releases}
        if boot.versions.get(boot.spare) in index.withdrawn:
            del boot.versions[boot.spare]
        boot.failures = {version: why for version, why in boot.failures.items() if version in offered}
        if boot != Boot.load(self._path):
            boot.save(self._path)

    def _run_installer(self, bundle: Path, slot: Path, compile_now: bool) -> str | None:
        command = [sys.executable, "-I", str(bundle), str(slot), *([] if compile_now else ["--no-compile"])]
        try:
            if slot.exists():
                shutil.rmtree(slot)
            done = subprocess.run(
                command,
                stderr=subprocess.PIPE,
                timeout=INSTALL_S,
                pass_fds=[self._lock],
                preexec_fn=die_with_parent,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"its installer took over {INSTALL_S:g} s"
        except OSError as error:
            return str(error)
        sys.stderr.write(words := done.stderr.decode(errors="replace"))
        if done.returncode:
            return (words.strip().splitlines() or [f"its installer exited with status {done.returncode}"])[-1]
        return None

    def _flashed_version(self, slot: str) -> str:
        path = self._path / slot / "bundle.json"
        try:
            return str(json.loads(path.read_bytes())["version"])
        except (OSError, ValueError, KeyError, TypeError):
            if slot != self.boot.active:
                return ""
            raise InputError(f"{path}: missing or damaged. Install a bundle into that slot again") from None
