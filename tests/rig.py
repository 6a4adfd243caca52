"""The whole coordinator in memory but for its folder: the real service and store, with real devices."""

from coordinator.api.client import submission
from coordinator.api.requests import Invite, Newcomer, Plan
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.service import views
from coordinator.service.core import Service
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from fleet_core.identity.enrolment import Application, Token, claim
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.settings import load_settings
from tests.federation import Inline, Network, Points, job_with, line_artifact

ENGINES = {}


def application(token, identity):
    secret = Token.parse(token).secret
    return Application(secret, identity.public_key, identity.signer.sign(claim(secret)))


class Rig(Network):
    def __init__(self, path, devices=0, *overrides):
        super().__init__()
        self.home = found_fleet(path, load_settings(CoordinatorSettings, None, overrides))
        self.founded_at = (path / "authority.pem").stat().st_mtime
        self.service, self.devices, self.identities = None, {}, {}
        self.restart()
        for number in range(devices):
            self.join(f"d{number:02}")

    def restart(self):
        """Whatever was in memory is lost, as under `kill -9`."""
        if self.service:
            self.service.store.close()
        self.service = Service(self.home, lambda: self.founded_at + self.now)
        if not self.service.store.name.startswith("PostgreSQL"):
            self.service.store.execute("PRAGMA synchronous = OFF")  # only the power going would tell
        self.endpoints[COORDINATOR] = self.service.door

    def token(self, name, **placement):
        return self.service.registry.invite(Invite(devices=(Newcomer(name=name, **placement),)))[0].token

    def join(self, name, policy=None, **placement):
        identity = self.identities[name] = Identity("wayside", name)
        self.service.enrol(application(self.token(name, **placement), identity))
        return self.boot(name, policy)

    def boot(self, name, policy=None):
        """Starts a device that holds nothing but its key."""
        policy, points = policy or Policy(), Points(list(self.identities).index(name))
        device = self.devices[name] = Device(
            name, lambda *_: points, policy, Ledger(policy), Inline(), ENGINES
        )
        key = self.service.door.identity.public_key
        self.endpoints[name] = Endpoint(self.identities[name], {COORDINATOR: key}, device)
        return device

    def submit(self, *overrides, name="line", **plan):
        plan = Plan(name=name, job=job_with(*overrides), **plan)
        return self.service.jobs.submit(submission(plan, line_artifact()))

    def fill_disk(self, full=True):
        self.service.store.execute(f"PRAGMA query_only = {full:d}")

    def run(self, job_id):
        return self.service.jobs.fleet.runs[job_id]

    def job(self, job_id):
        return views.job_detail(self.service, self.service.jobs.rows[job_id], 10_000)

    def device(self, name):
        return views.device_view(self.service, self.service.registry.devices[name])

    def reach_round(self, job_id, round_):
        self.run_until(lambda: self.service.jobs.rows[job_id].round >= round_)

    def settle(self, seconds=0):
        end = self.now + seconds
        self.run_until(lambda: self.now > end)

    def finish(self, job_id):
        self.run_until(lambda: self.service.jobs.rows[job_id].state != "running")
        self.settle()
        return self.job(job_id)

    def serving(self, job_id):
        """The versions that devices serve."""
        joined = [one.participants[job_id] for one in self.devices.values() if job_id in one.participants]
        return {participant.served.number for participant in joined}
