"""Runs each test once for every target. Targets are installed side by side first, and then tested in turn."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fleet_core.errors import InputError
from hwtests.hil.report import FIGURE, write_report
from hwtests.hil.stand import PROXY_HOST, Stand
from hwtests.network.conditions import LOOPBACK
from hwtests.targets.device import Device
from hwtests.targets.inventory import load_inventory
from hwtests.targets.local import EmulatedTarget, LocalTarget
from hwtests.targets.ssh import SshTarget

INVENTORY = pytest.StashKey[dict]()


def pytest_addoption(parser):
    default = Path(__file__).with_name("inventory.toml")
    parser.addoption("--inventory", type=Path, default=default, metavar="FILE", help="the targets to test")


def pytest_configure(config):
    try:
        config.stash[INVENTORY] = load_inventory(config.getoption("inventory"))
    except InputError as error:
        pytest.exit(str(error), returncode=2)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", list(metafunc.config.stash[INVENTORY]), scope="session")


def pytest_unconfigure(config):
    if (
        config.option.xmlpath
        and (junit := Path(config.option.xmlpath)).exists()
        and INVENTORY in config.stash
    ):
        print(f"Report: {write_report(junit)}")


@pytest.fixture(scope="session")
def logs(request, tmp_path_factory):
    """Beside the JUnit file, if there is one."""
    xml = request.config.option.xmlpath
    folder = Path(xml).parent / "logs" if xml else tmp_path_factory.mktemp("logs")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def stand(tmp_path_factory):
    with contextlib.ExitStack() as exits:
        yield Stand(tmp_path_factory.mktemp("stand"), exits)


@pytest.fixture(scope="session")
def targets(request, logs):
    """Those that a selected test needs, not yet opened."""
    wanted = {item.callspec.params.get("name") for item in request.session.items if hasattr(item, "callspec")}

    def make(name, entry, profile):
        if entry.kind == "ssh":
            return SshTarget(name, profile, entry, logs / f"{name}.console.log")
        if entry.kind == "emulated":
            return EmulatedTarget(name, profile, request.config.rootpath / "build/hwtest-cache")
        return LocalTarget(name, profile)

    return {
        name: make(name, *given) for name, given in request.config.stash[INVENTORY].items() if name in wanted
    }


@pytest.fixture(scope="session")
def installations(targets, stand, logs):
    """Futures by name, so that one target's failure is not another's."""

    def install(target):
        device = Device(exits.enter_context(target), logs / f"{target.name}.log")
        device.log.write_bytes(b"")
        device.install(stand.bundle(target.profile, device.python_version()))
        device.configure(stand.readings())
        device.token = stand.token(
            device.name, target.route(PROXY_HOST, stand.ports), f"target-{device.name}"
        )
        device.enrol(device.token)
        return device

    with contextlib.ExitStack() as exits:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            futures = {name: pool.submit(install, target) for name, target in targets.items()}
        yield futures


@pytest.fixture
def device(name, targets, installations, stand, record_property):
    """Installed and enrolled. Its agent is not running."""
    for key in ("name", "hardware", "description"):
        record_property(f"target {key}", getattr(targets[name], key))
    if isinstance(error := installations[name].exception(), InputError):
        pytest.fail(str(error), pytrace=False)
    device = installations[name].result()
    logged = device.log.stat().st_size
    device.news = lambda: device.log.read_bytes()[logged:].decode(errors="replace")
    with device:
        yield device
    for line in stand.lines:
        line.conditions = LOOPBACK
        line.mend()
    print(
        device.news()[-4000:], stand.fleet.log()[-2000:], sep="\nThe coordinator:\n"
    )  # shown after a failure


@pytest.fixture
def figure(device, record_property):
    """Records a measurement, with the kind of hardware that it was taken on."""
    return lambda label, text: record_property(FIGURE + label, f"{text} ({device.target.hardware})")
