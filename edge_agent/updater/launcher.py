"""Starts the agent from the right slot, watches it, tries out new releases and rolls them back.

    python3 -I /opt/wayside/launcher.py [--root /opt/wayside] [--state /var/lib/wayside] [--settings /etc/wayside]

This one file is copied to ROOT/launcher.py. No update replaces it, so it uses the standard library alone.

    ROOT/slots/{a,b}/bin/wayside   a new board has only `a`. The service's user must own ROOT/slots
    ROOT/slots/bundles/*.pyz       the last bundle. If the first is left here, updates fetch only what differs
    ROOT/slots/boot.json           which slot to start. Without it, `a`
    SETTINGS/agent.toml            given to `wayside agent run`, if it is there
    SETTINGS/release-root.json     the keys that may sign releases. Without it, nothing is ever installed
    SETTINGS/updates.toml          changes `Timing`, if it is there

It is the unit's main process: Type=notify, Restart=always, KillMode=mixed, and any WatchdogSec from 60 up. It
tells systemd that it is ready at once, and is itself the agent's watchdog. SIGHUP looks for a release now.
The updater is its child and not the agent's, so an agent that cannot start can still be replaced.
"""

import argparse
import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import tomllib
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT, STATE, SETTINGS = Path("/opt/wayside"), Path("/var/lib/wayside"), Path("/etc/wayside")
LINKED = "X_WAYSIDE_LINKED=1"  # the agent's word, beside WATCHDOG=1, that the coordinator answers it
RESTARTED, UNREACHED = (
    "was cut short by",
    "did not reach the coordinator",
)  # which may not be a release's fault
MOST_REASONS = 20  # for one version; more than any release is ever allowed attempts
TRIAL_BOOTS = 3  # a power cut uses one up, so one is too few
FAILED_STARTS = 5  # in a row, after which a release that once passed gives way to the other slot
PARTING_S = 10.0
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Timing:
    check_s: float = 6 * 3600  # between looks for a release
    retry_s: float = 60  # after a look that failed; it doubles up to check_s
    start_s: float = 600  # for the agent to say that it is ready
    silence_s: float = 120  # without a heartbeat, after which it has hung
    settle_s: float = 300  # for which a release on trial must run
    trial_s: float = 3600  # for it to reach the coordinator
    pause_s: float = 5  # before the agent is started again
    updater_s: float = 6 * 3600  # for one run of the updater, whose download resumes in the next


@dataclass
class Boot:
    """Stored before it is acted on. The updater writes it too, but never while the launcher does."""

    active: str = "a"
    trial: str | None = None  # the other slot, while it is tried out
    boots: int = 0  # of the trial
    versions: dict[str, str] = field(default_factory=dict)  # of slots that are whole. "" is as flashed
    failures: dict[str, list[str]] = field(default_factory=dict)  # by version, a reason for each
    format: int = 1

    @property
    def spare(self) -> str:
        return "b" if self.active == "a" else "a"

    @classmethod
    def load(cls, slots: Path) -> "Boot":
        with contextlib.suppress(OSError, ValueError, TypeError):
            boot = cls(**json.loads((slots / "boot.json").read_bytes()))
            if boot.format == 1 and boot.active in ("a", "b") and boot.trial in (None, boot.spare):
                return boot
        found = [slot for slot in "ab" if (slots / slot / "bin/wayside").exists()] or ["a"]
        return cls(found[0], versions=dict.fromkeys(found, ""))

    def save(self, slots: Path) -> None:
        with (slots / "boot.new").open("w") as file:
            json.dump(asdict(self), file)
            file.flush()
            os.fsync(file.fileno())
        (slots / "boot.new").replace(slots / "boot.json")
        folder = os.open(slots, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def blame(self, slot: str, reason: str) -> None:
        version = self.versions.get(slot, "")
        self.failures[version] = [*self.failures.get(version, []), reason][-MOST_REASONS:]


class Launcher:
    def __init__(self, root: Path, state: Path, settings: Path) -> None:
        self.slots, self.timing = root / "slots", _load_timing(settings / "updates.toml")
        self.boot, self.stopping, self._stored = Boot.load(self.slots), False, True
        self._state, self._settings = state, settings
        self._places = ["--root", str(root), "--state", str(state), "--settings", str(settings)]
        self._systemd = os.environ.pop("NOTIFY_SOCKET", "")
        self._updater: subprocess.Popen[bytes] | None = None
        self._check_at, self._checked, self._retry_s = 0.0, False, self.timing.retry_s
        self._updater_ends_at, self._failed_starts, self._asked = 0.0, 0, False

    def run(self) -> None:
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_asked", True))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        self._tell("READY=1")
        while not self.stopping:
            boot = self.boot
            if boot.trial and boot.boots >= TRIAL_BOOTS:
                self._roll_back(f"{RESTARTED} {TRIAL_BOOTS} restarts during its trial")
            elif boot.trial:
                self._try_out(boot.trial)
            else:
                self._serve()
        _end(self._updater)

    def _try_out(self, slot: str) -> None:
        self.boot.boots += 1
        self._save(f"trying {self.boot.versions.get(slot)} in slot {slot}, start {self.boot.boots}")
        self._check_at, self._checked, self._retry_s = 0.0, False, self.timing.retry_s
        fault = self._watch(slot)
        if fault and self.boot.trial == slot and self.boot.active != slot:
            self._roll_back(fault)

    def _serve(self) -> None:
        fault = self._watch(self.boot.active)
        if not fault:
            return
        _log(f"the agent {fault}")
        self._failed_starts += 1
        resume_at = time.monotonic() + self.timing.pause_s
        while time.monotonic() < resume_at and not self.stopping and not self.boot.trial:
            self._attend(self.boot.active)
            time.sleep(min(self.timing.pause_s, 0.2))
        boot = self.boot
        idle = not (self._updater or boot.trial or self.stopping)
        if self._failed_starts >= FAILED_STARTS and idle and boot.spare in boot.versions:
            # If neither slot works they take turns, so the board recovers once the cause is gone.
            boot.blame(boot.active, f"{fault}, {FAILED_STARTS} times in a row")
            boot.active, self._failed_starts, self._check_at = boot.spare, 0, 0.0
            self._save(f"falling back to slot {boot.active}")

    def _watch(self, slot: str) -> str | None:
        """Runs the agent until it fails, and says how; or until a stop or a new trial ends it."""
        file, timing, trial = self._settings / "agent.toml", self.timing, self.boot.trial
        words = ["agent", "run", *([str(file)] if file.exists() else []), "--state", str(self._state)]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ear:
            ear.bind(f"\0{(name := 'wayside-' + os.urandom(16).hex())}")
            if not (agent := self._spawn(slot, words, NOTIFY_SOCKET=f"@{name}")):
                return "could not be started"
            started, ready_at, linked = time.monotonic(), None, False
            due = started + timing.start_s
            try:
                while not self.stopping and self.boot.trial in (None, trial):
                    heard = ear.recv(4096).split() if select.select([ear], [], [], 0.25)[0] else []
                    now, linked = time.monotonic(), linked or LINKED.encode() in heard
                    if b"READY=1" in heard or (ready_at and b"WATCHDOG=1" in heard):
                        ready_at, due = ready_at or now, now + timing.silence_s
                    if agent.poll() is not None and not self.stopping:
                        return f"exited with status {agent.returncode}"
                    if now > due:
                        agent.kill()
                        return "hung" if ready_at else f"was not ready within {timing.start_s:g} s"
                    if settled := bool(ready_at and heard and now - ready_at >= timing.settle_s):
                        self._failed_starts = 0
                    if trial and settled and linked and self._checked and not self._updater:
                        self.boot.active, self.boot.trial, trial, self._check_at = slot, None, None, 0.0
                        self._save(f"{self.boot.versions.get(slot)} has passed its trial")
                    if trial and now - started > timing.trial_s:
                        return f"{UNREACHED} within {timing.trial_s:g} s"
                    self._attend(slot)
            finally:
                _end(agent)
        return None

    def _attend(self, slot: str) -> None:
        """Runs the updater when it is due, and takes up whatever it has staged."""
        self._tell("WATCHDOG=1")
        now = time.monotonic()
        if self._updater and now > self._updater_ends_at:
            _end(self._updater)
        if self._updater and self._updater.poll() is not None:
            self._checked, self._updater = self._updater.returncode == 0, None
            self.boot = self.boot if self.boot.trial else Boot.load(self.slots)
            if self._checked:
                self._check_at, self._retry_s = now + self.timing.check_s, self.timing.retry_s
        elif not self._updater and (now >= self._check_at or self._asked):
            self._check_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, self.timing.check_s)
            self._updater_ends_at, self._asked = now + self.timing.updater_s, False
            if self._stored or self._save("storing the choice of slot again"):
                self._updater = self._spawn(slot, ["update", "check", *self._places])

    def _roll_back(self, reason: str) -> None:
        _end(self._updater)
        boot, self._updater, self._check_at, self._retry_s = self.boot, None, 0.0, self.timing.retry_s
        boot.blame(boot.spare, reason)
        version, boot.trial = boot.versions.pop(boot.spare, ""), None
        self._save(f"rolling back to slot {boot.active}: {version} {reason}")

    def _save(self, news: str) -> bool:
        _log(news)
        try:
            self.boot.save(self.slots)
            self._stored = True
        except OSError as error:  # a full disk must not keep the agent from running
            self._stored = False
            _log(f"cannot store that in {self.slots}: {error.strerror}")
        return self._stored

    def _spawn(self, slot: str, words: list[str], **environment: str) -> subprocess.Popen[bytes] | None:
        command = [str(self.slots / slot / "bin/wayside"), *words]
        try:
            return subprocess.Popen(command, env=os.environ | environment, preexec_fn=die_with_parent)
        except OSError as error:
            _log(f"{command[0]}: {error.strerror}")
            return None

    def _tell(self, message: str) -> None:
        if address := self._systemd:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.setblocking(False)
                link.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def die_with_parent() -> None:
    """For a child, before its program starts: an orphan would hold the state folder against its successor."""
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _end(process: subprocess.Popen[bytes] | None) -> None:
    if process:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PARTING_S)
        process.kill()
        process.wait()


def _load_timing(path: Path) -> Timing:
    try:
        given = tomllib.loads(path.read_text()) if path.exists() else {}
        if not all(value > 0 for value in given.values()):
            raise ValueError("each value must be above 0")
        return Timing(**given)
    except (OSError, ValueError, TypeError) as error:  # a slip of the pen must not stop the agent
        _log(f"{path} is ignored: {error}. Its keys are {', '.join(asdict(Timing()))}, in seconds")
        return Timing()


def _log(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"launcher: {text}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the Wayside agent from its slots.")
    for name, default in (("root", ROOT), ("state", STATE), ("settings", SETTINGS)):
        parser.add_argument(f"--{name}", type=Path, default=default, metavar="DIR")
    given = parser.parse_args()
    try:
        fcntl.flock(os.open(given.root / "slots", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        parser.exit(2, f"{given.root}: another launcher is running here. Stop it first\n")
    except OSError as error:
        parser.exit(2, f"{given.root / 'slots'}: {error.strerror}. Give the agent's folder with --root\n")
    Launcher(given.root.absolute(), given.state.absolute(), given.settings.absolute()).run()


if __name__ == "__main__":
    main()
