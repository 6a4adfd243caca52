"""The real API in this process, an operator with real keys, and boards whose bundles are tiny stand-ins."""

import contextlib
import json
import os
import platform
import random
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

from typer.testing import CliRunner

from coordinator.api.client import Client
from coordinator.api.requests import Newcomer
from edge_agent.enrolment import enrol
from edge_agent.updater import launcher
from edge_agent.updater.check import check
from firmware_profiles import load_profile
from fleet_core.errors import InputError
from fleet_core.release import TRUST_ROOT
from tests.coordinator.dashboard_rig import Site
from tests.live import wait_for
from wayside.cli.update import app

STAND_IN = Path(__file__).with_name("stand_in.py")
PYTHON = "{}.{}".format(*sys.version_info)
# Long wherever running out means failure, so that a loaded machine changes nothing.
TIMING = {"check_s": 600, "retry_s": 0.2, "settle_s": 0.2, "pause_s": 0.05}


def stand_in_bundle(folder, version, behaviour="works", architecture=None, ballast=1000):
    """Laid out as a real one. Its large wheel is the same in every version."""
    manifest = {"version": version, "profile": "test", "architecture": architecture or platform.machine()}
    manifest |= {"python": PYTHON, "glibc": [2, 17], "installed_bytes": 1000, "wheels": [], "omit": []}
    members = {
        "__main__.py": STAND_IN.read_bytes(),
        "bundle.json": json.dumps(manifest),
        "behaviour": behaviour,
        "wheels/large.whl": random.Random(0).randbytes(ballast),
        "wheels/own.whl": version * 100,
    }
    path = folder / f"{version}-{manifest['architecture']}.pyz"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return path


class Fleet(Site):
    def __init__(self, root):
        super().__init__(root)
        self.root, self.keys, self.client = root, root / "keys", Client(self.home.path)
        self.depot = self.home / "releases"
        self.update("init")

    def update(self, *words, keys=None):
        """Runs `wayside update`, and gives what it printed. A refusal is raised."""
        places = {"WAYSIDE_FLEET": str(self.home.path), "WAYSIDE_RELEASE_KEYS": str(keys or self.keys)}
        result = CliRunner().invoke(app, list(map(str, words)), env=places, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def publish(self, version, behaviour="works", to=("--share", 100), **bundle):
        return self.update("publish", stand_in_bundle(self.root, version, behaviour, **bundle), *to)

    def status(self, name):
        return next(
            one for one in json.loads(self.update("status", "--json"))["devices"] if one["name"] == name
        )

    def restart(self):
        self.go_down()
        self.serve()

    def board(self, name, version="1.0", link="", **timing):
        board = Board(self.root / name, self.client.invite([Newcomer(name=name)])[0].token, self.home.path)
        board.flash(stand_in_bundle(board.home, version), TIMING | timing)
        (board.settings / "board.toml").write_text(f'name = "test"\narchitecture = "x86_64"\n{link}')
        (board.settings / "agent.toml").write_text(f'profile = "{board.settings / "board.toml"}"')
        return board


class Board:
    def __init__(self, home, token, fleet):
        self.home, self.name, self.process = home, home.name, None
        self.root, self.state, self.settings = home / "opt", home / "state", home / "etc"
        self.slots = self.root / "slots"
        self.slots.mkdir(parents=True)
        self.settings.mkdir()
        shutil.copy(fleet / TRUST_ROOT, self.settings)
        enrol(token, self.state)

    def flash(self, bundle, timing):
        subprocess.run([sys.executable, "-I", "-S", bundle, self.slots / "a"], check=True)
        shutil.copy(launcher.__file__, self.root)
        (self.settings / "updates.toml").write_text("".join(f"{k} = {v}\n" for k, v in timing.items()))

    @property
    def boot(self):
        return launcher.Boot.load(self.slots)

    @property
    def staged(self):
        """The version in the slot that is to be tried, by the slot's own word."""
        return self.boot.trial and self.version_in(self.boot.trial)

    def version_in(self, slot):
        return json.loads((self.slots / slot / "bundle.json").read_text())["version"]

    def check(self):
        """The updater alone, in this process."""
        return check(self.root, self.state, self.settings, load_profile)

    def end_trial(self, fault=None):
        """As the launcher would."""
        starter = launcher.Launcher(self.root, self.state, self.settings)
        if fault:
            starter._roll_back(fault)
        else:
            starter.boot.active, starter.boot.trial = starter.boot.trial, None
            starter.boot.save(self.slots)
        self.check()

    def power_on(self, program=None, **environment):
        command = [sys.executable, "-I", "-S", *(program or [self.root / "launcher.py"])]
        command += ["--root", self.root, "--state", self.state, "--settings", self.settings]
        with (self.home / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, env=os.environ | environment
            )
        return self

    def power_off(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.power_off()

    @property
    def log(self):
        return (self.home / "log").read_text()

    def serving(self):
        """The version of the stand-in agent that is alive now."""
        with contextlib.suppress(OSError, ValueError):
            pid, version = (self.state / "serving").read_text().split()
            if "agent" in Path(f"/proc/{pid}/cmdline").read_text():
                return version
        return None

    def wait(self, condition, what, limit_s=120):
        try:
            return wait_for(condition, what, limit_s)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log}") from None

    def settle_on(self, version):
        self.wait(lambda: self.serving() == version and not self.boot.trial, f"{version} to be in service")


def refusal(action, *arguments, **named):
    try:
        action(*arguments, **named)
    except InputError as error:
        return str(error)
    raise AssertionError("it was not refused")
