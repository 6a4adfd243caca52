import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from edge_agent.phone.build import build_app, run, workspace
from tests.edge_agent.phone.rig import PhoneFleet, browser
from tests.town_transit import town_settings


@pytest.fixture(scope="session")
def node():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the phone app is built with Node.js 20 and npm")


@pytest.fixture(scope="session")
def app(node, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    build_app(folder, "Town <b>Trips</b> & {script}")
    return folder


class Twin:
    """Calls a function of twin.ts by its name."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*arguments):
            print(msgspec.msgpack.encode([name, *arguments]).hex(), file=self._process.stdin, flush=True)
            answer = msgspec.msgpack.decode(bytes.fromhex(self._process.stdout.readline()))
            if "error" in answer:
                raise RuntimeError(answer["error"])
            return answer["value"]

        return call


@pytest.fixture(scope="session")
def twin(node):
    with workspace() as work:
        shutil.copy(Path(__file__).with_name("twin.ts"), work)
        flags = ["--bundle", "--format=esm", "--external:node:*", "--outfile=twin.mjs"]
        run(["node_modules/.bin/esbuild", "twin.ts", *flags], work)
        command = ["node", "--liftoff-only", "twin.mjs"]  # the optimizing compiler would take seconds
        with subprocess.Popen(
            command, cwd=work, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as one:
            yield Twin(one)


@pytest.fixture(scope="module")
def chromium():
    with browser() as one:
        yield one


@pytest.fixture(scope="module")
def fleet(app, chromium, tmp_path_factory):
    root = tmp_path_factory.mktemp("fleet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYSIDE_CACHE", str(root / "cache"))
        with PhoneFleet(root, app, town_settings(root), "phones.per_address_per_day=100") as live:
            yield live
