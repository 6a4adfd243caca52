"""The test stand: a live fleet with two agents on this machine, and a proxy between it and the targets.

A cohort needs three, so no round can close without the target that is under test.
"""

import contextlib
import itertools
import threading

from msgspec.structs import replace

from coordinator.api.requests import Plan
from edge_agent.enrolment import enrol
from firmware_profiles.bundle.build import build_bundle
from fleet_core.identity.enrolment import Token
from fleet_core.job.spec import Job
from fleet_core.settings import load_settings
from hwtests.network.proxy import Proxy
from hwtests.studies.agent_rig import AgentProcess
from hwtests.targets.device import PATIENCE_S
from model_export.catalog import build_artifact
from tests.live import LiveFleet
from wayside.simulation.city import SITES, write_city

# The fleet and the proxy have the same ports, since a device learns the broker's from the coordinator.
FLEET_HOST, PROXY_HOST = "127.0.0.2", "127.0.0.3"
COMPANIONS = ("companion-1", "companion-2")
COHORT = len(COMPANIONS) + 1
STEPS = 7 * 288
# Rounds are short, and wait for the slowest target: with a period and no warm-up, nobody is hurried.
JOB = (
    "participation.trigger=always",
    "participation.warm_rounds=0",
    "participation.period_s=1",
    "training.most_steps=10",
    "training.personal_steps=10",
    "promotion.examples=512",
    *(f"timing.{wait}_s={PATIENCE_S}" for wait in ("gather", "answer", "linger")),
)


class Stand:
    def __init__(self, root, exits):
        self.root, self.releases = root, itertools.count(1)
        self._building = threading.Lock()
        self.artifact = build_artifact("traffic-mlp")
        self._city = [line.split(",") for line in write_city(root, seed=0)[0].read_text().splitlines()]
        self.fleet = LiveFleet(root, f"bind={FLEET_HOST}", host=PROXY_HOST)
        self.client = exits.enter_context(self.fleet).client
        settings, proxy = self.fleet.home.settings, exits.enter_context(Proxy())
        self.ports = (settings.api_port, settings.broker_port)
        self.lines = [proxy.line((FLEET_HOST, port), at=(PROXY_HOST, port)) for port in self.ports]
        for road, name in enumerate(COMPANIONS, 1):
            enrol(self.token(name, FLEET_HOST, "companion"), root / name)
            (root / f"{name}.csv").write_text(self.readings(road))
            agent = AgentProcess(root / name, f"data.paths={root / name}.csv", "data.quantity=speed")
            exits.enter_context(agent).start()

    def readings(self, road=0):
        """A week of one road of the simulated city, as CSV."""
        columns = slice(1 + road * SITES, 1 + (road + 1) * SITES)
        return "".join(",".join([row[0], *row[columns]]) + "\n" for row in self._city[: 1 + STEPS])

    def token(self, name, host, tag):
        return str(replace(Token.parse(self.fleet.token(name, tags=(tag,))), host=host))

    def bundle(self, profile, python, version=None):
        with self._building:  # so that each wheel is downloaded once
            return build_bundle(profile, python, self.root / "bundles" / profile.architecture, version)

    @contextlib.contextmanager
    def job(self, device, *overrides):
        """For this device and the companions. Yields a function that gives the job as it stands."""
        job = load_settings(Job, None, [*JOB, *overrides])
        plan = Plan(name=device.name, job=job, tags=("companion", f"target-{device.name}"))
        job_id = self.client.submit(plan, self.artifact).id
        try:
            yield lambda: self.client.job(job_id)
        finally:
            if self.client.job(job_id).job.state == "running":
                self.client.stop(job_id)


def summed(detail):
    """The rounds so far in which the updates of all three devices went into a secure sum."""
    return sum(one.contributors == COHORT for one in detail.rounds)


def go_on(device, job, rounds=2):
    """Waits for more such rounds. One may be under way already, so two show that the device trains."""
    goal = summed(job()) + rounds
    device.wait(lambda: summed(job()) >= goal, f"{rounds} more rounds")
