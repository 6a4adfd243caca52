"""Made-up speeds with a daily jam that a model can learn, and a live device in memory that is fed with them."""

import contextlib
import functools
import json
from datetime import datetime, timedelta

import numpy as np

from edge_agent.daemon.adapter import Adapter
from edge_agent.daemon.live_device import LiveDevice
from edge_agent.daemon.settings import AgentSettings
from edge_agent.daemon.shelf import Shelf
from edge_agent.daemon.traffic_duty import TrafficDuty
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.readings.pushed import Inlet
from edge_agent.scheduler.probes import Resources
from edge_agent.scheduler.scheduler import Scheduler
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.profile import Profile
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.settings import load_settings
from model_export.catalog import build_artifact
from tests.federation import Federation, Inline

START = datetime(2025, 3, 3)
DAY = 288
QUICK = ("rounds=4", "promotion.every=2", "training.most_steps=12", "training.batch_size=32")
TIMING = ("timing.gather_s=4", "timing.answer_s=3", "timing.linger_s=1", "participation.trigger=always")


def time_of(step):
    return (START + timedelta(minutes=5 * step)).isoformat()


def speed(sensor, step):
    noise = np.random.default_rng([ord(sensor[-1]), step]).normal(0, 2)
    return round(float(80 - 45 * np.exp(-(((step % DAY - 100) / 15) ** 2)) + noise), 1)


def readings(first, end, sensors=("n1", "n2")):
    return [
        {"sensor": s, "time": time_of(t), "value": speed(s, t)} for t in range(first, end) for s in sensors
    ]


@functools.cache
def artifact():
    return build_artifact("traffic-linear")


def job_with(*overrides):
    return load_settings(Job, None, [*QUICK, *TIMING, *overrides])


class Unit:
    """The agent's parts without its threads and sockets. All that outlasts it is in `folder`."""

    def __init__(self, folder, name="unit", key=None, overrides=(), kind=LiveDevice, policy=None):
        folder.mkdir(exist_ok=True)
        settings = load_settings(AgentSettings, None, ["data.quantity=speed", *overrides])
        policy, executor = policy or Policy(), Inline()
        self.folder, self.shelf = folder, Shelf(folder / "jobs")
        self.duty = TrafficDuty(folder, settings, name, contextlib.nullcontext)
        self.store, self.forecaster = self.duty.store, self.duty.forecaster
        self.inlet = Inlet(self.store, settings.data, 10**6)
        scheduler = Scheduler(Profile(name="test", architecture="x86_64"), Resources)
        ledger = Ledger(policy, folder / "ledger.json")
        self.device = kind(name, key, policy, ledger, executor, self.duty, scheduler, self.shelf)
        self.adapter = Adapter(self.device, self.duty, scheduler, self.shelf, executor)
        self.device.restore()
        self.adapter.tick()

    def push(self, rows):
        self.inlet.take(json.dumps(rows).encode())
        assert self.store.flush()

    def keep_house(self):
        self.adapter.tick()
        self.shelf.write()

    def bulletin(self):
        self.forecaster.refresh()
        return self.forecaster.bulletin

    def cut_power(self):
        self.store._database.close()


class Street(Federation):
    """Three units and a coordinator. With so few, the job needs every one of them to finish."""

    def __init__(self, folder, job, steps=(2 * DAY,) * 3, kind=LiveDevice):
        self.folder, self.units, self.kind = folder, {}, kind
        super().__init__(job, len(steps), artifact=artifact())
        for unit, count in zip(self.units.values(), steps, strict=True):
            unit.push(readings(0, count))

    def boot(self, number, *_):
        identity, key = self.identities[number], self.identity.public_key
        if identity.name in self.units:
            self.units[identity.name].cut_power()
        unit = self.units[identity.name] = Unit(
            self.folder / identity.name, identity.name, key, kind=self.kind
        )
        self.endpoints[identity.name] = Endpoint(identity, {COORDINATOR: key}, unit.device)
        return unit

    def turn(self):
        busy = super().turn()
        for unit in self.units.values():
            unit.keep_house()
        return busy

    def wait(self, seconds):
        end = self.now + seconds
        self.run_until(lambda: self.now >= end)
