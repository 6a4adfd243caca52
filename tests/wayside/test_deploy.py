"""`wayside deploy`, against a real coordinator and an sshd on loopback, installing under a temporary folder."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edge_agent.enrolment import load_credentials
from fleet_core.errors import InputError
from tests.firmware_profiles.cards import HERE, PYTHON, TOY_AGENT, make_bundle
from tests.firmware_profiles.logins import sshd
from tests.live import LiveFleet, free_ports, wait_for
from wayside.cli.main import app

pytestmark = pytest.mark.skipif(PYTHON == "3.12", reason="bundles are for Python 3.11 and 3.13")
# The toy hands over to this checkout, so that enrolment is real with no wheel to download.
HANDS_OVER = f"""import os, sys
def main():
    os.environ["PYTHONPATH"] = {str(Path(__file__).parents[2])!r}
    os.execv({sys.executable!r}, [{sys.executable!r}, "-c", "from wayside.cli.main import main; main()", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LiveFleet(tmp_path_factory.mktemp("deploy")) as live:
        yield live


@pytest.fixture
def login(tmp_path):
    with sshd(tmp_path) as running:
        yield running


@pytest.fixture
def root(tmp_path):
    return tmp_path / "it's $(a) root"


@pytest.fixture
def deploy(fleet, login, root, tmp_path):
    toy = make_bundle(tmp_path, TOY_AGENT | {"wayside/cli/main.py": HANDS_OVER})

    def run(*words, host="127.0.0.1", bundle=("--bundle", toy)):
        given = ["--fleet", fleet.home.path, "--ssh-config", login.config, "--root", root, *bundle, *words]
        done = CliRunner().invoke(app, ["deploy", *map(str, given), "--", host], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def test_a_unit_enrols_and_keeps_its_identity_when_deployed_again(fleet, deploy, root):
    deploy("--name", "unit-1")
    state = root / "var/lib/wayside"
    key = load_credentials(state).identity.public_key
    assert fleet.client.device("unit-1").enrolled_at
    assert not (state / "token").exists() and not list((root / "var/tmp").iterdir())
    deploy()
    assert load_credentials(state).identity.public_key == key
    with pytest.raises(InputError, match="first `wayside fleet revoke unit-1`"):
        deploy("--name", "unit-2")
    fleet.client.revoke("unit-1")
    deploy("--name", "unit-2")
    assert load_credentials(state).identity.name == "unit-2"


def test_an_unknown_or_changed_host_key_stops_it(fleet, deploy, login, root):
    login.known_hosts.write_text("")
    with pytest.raises(InputError, match="host key is not known"):
        deploy("--name", "never")
    assert login.known_hosts.read_text() == ""
    login.trust(login.public_key)
    with pytest.raises(InputError, match="host key has changed"):
        deploy("--name", "never")
    assert not root.exists() and "never" not in {device.name for device in fleet.client.devices()}


def test_each_refusal_names_its_fix_and_changes_nothing(fleet, deploy, login, root):
    other = "rsu-arm" if HERE.architecture == "x86_64" else "rsu-x86"
    with pytest.raises(InputError, match=r"127\.0\.0\.1: cannot be reached .*Connection refused"):
        deploy("--name", "never", "--port", *free_ports(1))
    with pytest.raises(InputError, match="is not a host"):
        deploy("--name", "never", host="-v")
    with pytest.raises(InputError, match="leave --profile out"):
        deploy("--name", "never", "--profile", other)
    assert not root.exists()
    (root / "etc/wayside").mkdir(parents=True)
    (root / "etc/wayside/authority.pem").write_text("someone else's")
    with pytest.raises(InputError, match="belongs to another fleet"):
        deploy("--name", "never")
    login.public_key.write_text("")
    with pytest.raises(InputError, match="refused the login"):
        deploy("--name", "never")
    assert "never" not in {device.name for device in fleet.client.devices()}


@pytest.mark.slow
def test_the_real_bundle_runs_the_agent_with_its_kernels_compiled(fleet, deploy, root, tmp_path):
    (tmp_path / "agent.toml").write_text("[http]\nport = 0\n")
    said = deploy("--name", "real", "--settings", tmp_path / "agent.toml", bundle=())
    fleet.spawn("launcher", shlex.split(said.partition("run there: ")[2]))
    wait_for(lambda: fleet.client.device("real").heard_at, "the agent")
    assert "compiling" not in fleet.log("launcher")
    slot = root / "opt/wayside/slots/a"
    for words in (["--help"], ["agent", "status", "--state", root / "var/lib/wayside"]):
        subprocess.run([slot / "bin/wayside", *words], check=True)
