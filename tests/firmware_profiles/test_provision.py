"""The kit's installer, under a folder. What it does as root is tested in hwtests/boot."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import PurePosixPath

import pytest

from edge_agent.daemon.settings import AgentSettings
from edge_agent.enrolment.credentials import CREDENTIALS_FILE
from edge_agent.privacy.policy import Policy
from firmware_profiles import load_profile, profile_names
from firmware_profiles.bundle import provision
from firmware_profiles.bundle.installer import install as unpack
from firmware_profiles.bundle.kit import Kit, Site, service_limits
from fleet_core.settings import load_settings
from tests.firmware_profiles.cards import HERE, TOY_AGENT, make_bundle

SITE = Site("the authority", b"the release keys", '[data]\npaths = ["/srv/it\'s $HERE"]\n')


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr(os, "sync", lambda: None)


def lay_kit(folder, site=SITE, token="wayside1.secret", files=TOY_AGENT):
    kit, root = folder / "kit", folder / "root"
    kit.mkdir()
    bundle = make_bundle(folder, files).rename(kit / "bundle.pyz")
    for name, data in Kit(bundle, HERE, site, PurePosixPath(root)).files("rsu-1", token).items():
        (kit / name).write_bytes(data)
    return kit, root


def tree(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def test_a_kit_becomes_settings_that_the_agent_reads_and_is_erased(tmp_path):
    kit, root = lay_kit(tmp_path)
    os.link(kit / "token", tmp_path / "same blocks")
    provision.install(kit, root)
    settings = load_settings(AgentSettings, root / "etc/wayside/agent.toml")
    assert list(settings.data.paths) == ["/srv/it's $HERE"] and load_profile(settings.profile) == HERE
    assert load_settings(Policy, root / settings.policy) == Policy()
    assert (root / "etc/wayside/release-root.json").read_bytes() == b"the release keys"
    assert (root / "opt/wayside/launcher.py").read_text() == "# the launcher"
    assert (root / "var/lib/wayside/token").stat().st_mode & 0o777 == 0o600
    assert not kit.exists() and set((tmp_path / "same blocks").read_bytes()) == {0}


def test_a_power_cut_at_any_write_is_mended_by_the_next_boot(tmp_path, monkeypatch):
    monkeypatch.setattr(
        provision, "_run", lambda *words: unpack(*map(type(tmp_path), words[2:]), "py", False)
    )
    kit, root = lay_kit(tmp_path)
    shutil.copytree(kit, tmp_path / "fresh")
    left = [10_000]

    def failing(*_):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", failing)
    monkeypatch.setattr(os, "sync", failing)
    provision.install(kit, root)
    whole, writes = tree(root), 10_000 - left[0]
    assert writes > 10 and whole["var/lib/wayside/token"].strip() == b"wayside1.secret"
    for cut in range(1, writes + 1):
        shutil.rmtree(root)
        shutil.copytree(tmp_path / "fresh", kit)
        left[0] = cut
        with pytest.raises(KeyboardInterrupt):
            provision.install(kit, root)
        if (kit / "kit.json").exists():  # the unit's condition
            provision.install(kit, root)
        assert tree(root) == whole and not kit.exists(), cut


def test_installing_again_keeps_identity_ledger_and_the_owners_files(tmp_path):
    provision.install(*lay_kit(tmp_path))
    kit, root = lay_kit(tmp_path, Site("the authority"), token=None)
    kept = [f"var/lib/wayside/{CREDENTIALS_FILE}", "var/lib/wayside/ledger", "etc/wayside/policy.toml"]
    for name in [*kept, "opt/wayside/slots/boot.json"]:
        (root / name).write_text("mine")
    provision.install(kit, root)
    assert all((root / name).read_text() == "mine" for name in kept)
    assert "data" in tomllib.loads((root / "etc/wayside/agent.toml").read_text())
    assert {path.name for path in (root / "opt/wayside/slots").iterdir()} == {"a", "bundles"}


def test_a_damaged_kit_installs_nothing_and_says_so_on_the_card(tmp_path):
    kit, root = lay_kit(tmp_path)
    (kit / "profile.toml").write_text("bit rot")
    done = subprocess.run([sys.executable, "-IS", kit / "provision.py", "install", "--root", root])
    assert done.returncode == 2 and not root.exists()
    assert "profile.toml: damaged" in (kit / "error.txt").read_text()


def test_the_token_stays_until_it_has_been_used(tmp_path):
    enrols = (
        "import json, pathlib, sys\n"
        "def main():\n"
        "    state = pathlib.Path(sys.argv[-1])\n"
        "    (state / 'online').exists() or sys.exit(2)\n"
        f"    open(state / '{CREDENTIALS_FILE}', 'x').write(json.dumps([sys.argv, sys.stdin.read()]))\n"
    )
    kit, root = lay_kit(tmp_path, files=TOY_AGENT | {"wayside/cli/main.py": enrols})
    provision.install(kit, root)
    state = root / "var/lib/wayside"
    with pytest.raises(SystemExit):
        provision.enrol(root)
    (state / "online").touch()
    provision.enrol(root)
    words, given = json.loads((state / CREDENTIALS_FILE).read_text())
    assert (
        given.strip() == "wayside1.secret" and "secret" not in str(words) and not (state / "token").exists()
    )
    (state / "token").write_text("wayside1.secret")  # as if the power had failed before it was erased
    provision.enrol(root)
    assert not (state / "token").exists()


@pytest.mark.parametrize("name", profile_names())
def test_the_service_may_take_its_profiles_memory_but_not_the_boards(name):
    profile = load_profile(name)
    limits = dict(line.split("=") for line in service_limits(profile).splitlines()[2:])
    assert profile.memory.limit_mib <= int(limits["MemoryMax"].removesuffix("M")) < profile.memory.total_mib
    assert profile.cpu.threads <= int(limits["CPUQuota"].removesuffix("%")) / 100 <= profile.cpu.cores
