"""The real service and HTTPS app in this process, with devices joined in memory, and Chromium to look at it."""

import contextlib
import shutil
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from coordinator.api.app import build_app
from coordinator.api.client import submission
from coordinator.api.requests import Invite, Newcomer, Plan
from coordinator.api.server import serving
from coordinator.broker.process import listen
from coordinator.home import folder
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from fleet_core.identity import enrolment
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from tests.federation import Inline, Network, Points, job_with, line_artifact
from tests.live import free_ports

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DISTRICTS = ("Harbour", "Old Town", "Northfield", "Eastgate", "Mill Park", "Airport")


class Site:
    def __init__(self, root):
        api_port, broker_port = free_ports(2)
        settings = CoordinatorSettings(
            fleet="city", host="127.0.0.1", api_port=api_port, broker_port=broker_port
        )
        self.home, self.url = found_fleet(root / "fleet", settings), settings.api_url
        self.token = self.home.read(folder.OPERATOR_TOKEN).strip()
        self.network, self.identities = Network(), {}
        self._thread, self._server = ThreadPoolExecutor(1), contextlib.ExitStack()

    def __enter__(self):
        self.service = self._thread.submit(Service, self.home).result()
        self.network.endpoints[COORDINATOR] = self.service.door
        self._woken, self._closing = threading.Event(), False
        self._desk = Desk(self.service, self._woken.set)
        self._thread.submit(self._attend)
        self.serve()
        return self

    def __exit__(self, *_):
        self.go_down()
        self.do(self.service.store.__exit__, None, None, None)
        self._closing = True
        self._woken.set()
        self._thread.shutdown()

    def _attend(self):
        while self._woken.wait() and not self._closing:
            self._woken.clear()
            self._desk.attend()

    def serve(self):
        """With a new app, which knows only what the last one stored."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.home / folder.SERVER)
        listener = self._server.enter_context(listen("127.0.0.1", self.home.settings.api_port, "api_port"))
        self._server.enter_context(serving(build_app(self.home, self._desk), listener, tls))

    def go_down(self):
        self._server.close()

    def do(self, work, *arguments):
        return self._desk.ask(lambda _: work(*arguments)).result()

    def invite(self, *newcomers):
        return self.do(self.service.registry.invite, Invite(devices=newcomers))

    def enrol(self, *newcomers):
        for invitation in self.invite(*newcomers):
            identity = self.identities[invitation.name] = Identity("city", invitation.name)
            secret = enrolment.Token.parse(invitation.token).secret
            proof = identity.signer.sign(enrolment.claim(secret))
            self.do(self.service.registry.enrol, enrolment.Application(secret, identity.public_key, proof))

    def hear(self, name, status):
        """A heartbeat, taken in behind the signed link."""

        def take():
            fleet = self.service.jobs.fleet
            fleet.online.add(name)
            fleet.receive(name, status, 0)
            self.service.door.traffic[name].heard_at = self.service.clock()

        self.do(take)

    def boot(self, names, data=Points):
        """Real devices with the regression's data."""
        key, engines = Identity.from_pem("city", COORDINATOR, self.home.read(folder.SIGNING_KEY).encode()), {}
        for number, name in enumerate(names):
            identity, policy, points = self.identities[name], Policy(), data(number)
            self.do(self.service.door.admit, name, identity.public_key)
            device = Device(name, lambda *_, own=points: own, policy, Ledger(policy), Inline(), engines)
            self.network.endpoints[name] = Endpoint(identity, {COORDINATOR: key.public_key}, device)

    def submit(self, name, *overrides, **plan):
        plan = Plan(name=name, job=job_with(*overrides), **plan)
        return self.do(self.service.jobs.submit, submission(plan, line_artifact()))

    def run_until(self, done):
        self.do(self.network.run_until, done)

    def crowd(self, count):
        """A made-up city: a twentieth never connects, and a tenth is too hot to train."""
        rng = np.random.default_rng(count)
        centres = rng.uniform((52.30, 4.72), (52.42, 5.02), (len(DISTRICTS), 2))
        newcomers = []
        for number in range(count):
            lat, lon = rng.normal(centres[number % len(DISTRICTS)], (0.014, 0.024)).round(5).tolist()
            placed = {"district": DISTRICTS[number % len(DISTRICTS)], "lat": lat, "lon": lon}
            newcomers.append(Newcomer(name=f"rsu-{number:05}", tags=("roadside",), **placed))
        self.enrol(*newcomers)
        for number, one in enumerate(newcomers):
            if number % 20 != 7:
                self.hear(one.name, heartbeat(rng, hot=number % 10 == 3))
        return [one.name for one in newcomers]


def heartbeat(rng, hot):
    heat_c = rng.uniform(*((76, 85) if hot else (40, 65)))
    return m.Status(
        state="paused" if hot else "idle",
        profile="raspberry-pi-4",
        why_not={1: f"too hot: {heat_c:.0f} °C" if hot else "nothing new to learn from"},
        cpu_share=rng.uniform(),
        memory_free_mib=rng.uniform(200, 1500),
        temperature_c=heat_c,
        month_bytes=int(rng.integers(10**8)),
        month_budget_bytes=10**8,
        epsilon_budget=24.0,
    )


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH (Debian's package: chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
