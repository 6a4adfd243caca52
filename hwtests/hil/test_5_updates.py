"""Signed releases, under the launcher that a flashed board runs. The sound one comes last, as it changes the slot."""

import json
import time
import zipfile
from pathlib import Path

import pytest

from edge_agent.daemon import start
from edge_agent.updater import launcher
from firmware_profiles.bundle.build import pack
from fleet_core.release import TRUST_ROOT
from hwtests.hil.stand import go_on
from hwtests.targets.device import PATIENCE_S
from wayside.operating.updates import overview

TIMING = f"check_s = 20\nretry_s = 5\nsettle_s = 3\npause_s = 1\nstart_s = {PATIENCE_S}\nsilence_s = {PATIENCE_S}\n"
CRASH = "\n\ndef run_agent(*_):\n    raise RuntimeError('this release cannot start')\n"


@pytest.fixture(scope="session")
def update(stand):
    """Runs `wayside update`, with keys that the fleet trusts."""

    def run(*words):
        done = stand.fleet.wayside("update", *words, "--keys", stand.root / "release-keys")
        assert done.returncode == 0, done.stderr

    run("init")
    return run


@pytest.fixture
def launched(device, stand, update):
    """It has trained under noise, so it has a ledger to lose."""
    target = device.target
    target.write("launcher.py", Path(launcher.__file__).read_bytes())
    target.write(f"settings/{TRUST_ROOT}", (stand.fleet.home / TRUST_ROOT).read_bytes())
    target.write("settings/updates.toml", TIMING.encode())
    places = ["--root", ".", "--state", "state", "--settings", "settings"]
    device.start(wrapper=[target.python, "-I", "launcher.py", *places]).ready()
    with stand.job(device, "rounds=2", "privacy.epsilon=8") as job:
        device.wait(lambda: job().job.state == "finished", "a job with noise")
    device.wait(lambda: device.report().epsilon_spent, "its ledger")
    return device


def release(device, stand):
    version = f"1000.{next(stand.releases)}"
    return version, stand.bundle(device.target.profile, device.python_version(), version)


def spoil(bundle, device, version, folder):
    """The same bundle, but that its agent fails as it starts. It still installs."""
    with zipfile.ZipFile(bundle) as archive:
        wheels = [Path(archive.extract(name, folder)) for name in archive.namelist() if name.endswith(".whl")]
    with zipfile.ZipFile(last := folder / "crash-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("edge_agent/daemon/start.py", Path(start.__file__).read_text() + CRASH)
    pack([*wheels, last], device.target.profile, device.python_version(), version, folder / bundle.name)
    return folder / bundle.name


def standing(device, stand):
    return next(one for one in overview(stand.client).devices if one.name == device.name)


def assert_intact(device, stand, before):
    after = device.wait(lambda: device.report().sensors and device.report(), "forecasts")
    assert (after.name, after.newest_reading) == (before.name, before.newest_reading)
    assert after.epsilon_spent >= before.epsilon_spent
    with stand.job(device, "rounds=1000") as job:
        go_on(device, job)


def outcome(device, stand, version):
    def settled():
        told = standing(device, stand)
        return (told.running == version or (told.state, told.target) == ("failed", version)) and told

    return device.wait(settled, f"the outcome of release {version}")


def test_a_release_that_crashes_is_rolled_back(launched, stand, update, figure, tmp_path):
    device, before = launched, launched.report()
    version, bundle = release(device, stand)
    update("publish", spoil(bundle, device, version, tmp_path), "--device", device.name)
    began = time.monotonic()
    told = outcome(device, stand, version)
    figure("published to rolled back", f"{time.monotonic() - began:.0f} s")
    assert (told.state, told.detail) == ("failed", "exited with status 1")
    assert "this release cannot start" in device.news()
    assert json.loads(device.target.read("slots/boot.json"))["active"] == "a"
    assert_intact(device, stand, before)


def test_a_sound_release_takes_over_from_the_other_slot(launched, stand, update, figure):
    device, before = launched, launched.report()
    version, bundle = release(device, stand)
    update("publish", bundle, "--device", device.name)
    began = time.monotonic()
    told = outcome(device, stand, version)
    figure("published to in service", f"{time.monotonic() - began:.0f} s")
    assert told.running == version, told.detail
    assert json.loads(device.target.read("slots/boot.json"))["active"] == "b"
    assert json.loads(device.target.read("slots/b/bundle.json"))["version"] == version
    assert_intact(device, stand, before)
