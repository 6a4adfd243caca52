"""A whole federation in memory: the real machines and signed links, a made-up clock, and a tiny regression."""

import functools
from collections import deque
from concurrent.futures import Executor, Future

import numpy as np

from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from edge_agent.tasks.task import Score
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import Job
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.settings import load_settings
from model_export.catalog import build_artifact

WIDTH = 63
TRUTH = np.random.default_rng(0).normal(size=WIDTH).astype(np.float32) / 8
QUICK = ("rounds=10", "training.batch_size=16", "training.learning_rate=0.005", "training.most_steps=12")


def recipe():
    import torch

    from model_export.recipe import Recipe

    class Line(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Linear(WIDTH, 1)
            self.offset = torch.nn.Parameter(torch.zeros(1))
            torch.nn.init.zeros_(self.slope.weight)
            torch.nn.init.zeros_(self.slope.bias)

        def forward(self, x):
            return self.slope(x) + self.offset

    example = {"x": torch.randn(4, WIDTH)}, {"y": torch.randn(4, 1)}
    return Recipe(Line(), torch.nn.functional.mse_loss, *example, personal=("offset",))


@functools.cache
def line_artifact():
    return build_artifact(f"{__file__}:recipe", per_example=True)


def job_with(*overrides):
    return load_settings(Job, None, [*QUICK, *overrides])


class Points:
    """Noisy points of one line, from four subjects."""

    subjects = 4

    def __init__(self, seed, examples=200):
        rng = np.random.default_rng(seed)
        self.examples = examples
        self.x = rng.normal(size=(examples + 200, WIDTH)).astype(np.float32)
        self.y = (self.x @ TRUTH + rng.normal(0, 0.3, len(self.x))).astype(np.float32)[:, None]

    def sample(self, count, rng):
        rows = rng.integers(self.examples, size=count)
        return {"x": self.x[rows], "y": self.y[rows]}

    def sample_subjects(self, each, rng):
        own = np.arange(self.examples).reshape(self.subjects, -1)
        rows = rng.permuted(own, axis=1)[:, :each].ravel()
        return {"x": self.x[rows], "y": self.y[rows]}

    def score(self, predict, limit):
        x, y = self.x[self.examples :][:limit], self.y[self.examples :][:limit]
        return Score(float(np.abs(predict({"x": x}) - y).mean()), float(np.abs(y).mean()))


class Inline(Executor):
    def submit(self, work, /, *args, **kwargs):
        future = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class Network:
    """Endpoints and the frames between them. `tamper(sender, recipient, frame)` gives the frames that arrive."""

    def __init__(self):
        self.endpoints = {}
        self.now = 0.0
        self.tamper = lambda sender, recipient, frame: [frame]
        self.log = []

    def run_until(self, done, limit_s=20_000):
        end = self.now + limit_s
        while not done():
            assert self.now < end, "the federation is stuck"
            if not self.turn():
                self.now += 1

    def turn(self):
        frames = deque(
            (name, recipient, frame)
            for name, endpoint in list(self.endpoints.items())
            for recipient, frame in endpoint.poll(self.now)
        )
        self.log += frames
        for sender, recipient, frame in frames:
            for arrived in self.tamper(sender, recipient, frame):
                if recipient in self.endpoints:
                    self.endpoints[recipient].receive(sender, arrived, self.now)
        return bool(frames)


class Federation(Network):
    def __init__(self, job, devices, policy=None, kind=Device, artifact=None, data=Points):
        """`policy` and `data` are called with each device's number."""
        super().__init__()
        self.events = []
        self.identity = Identity("test", COORDINATOR)
        self.identities = [Identity("test", f"d{number:02}") for number in range(devices)]
        self.run = JobRun(1, job, artifact or line_artifact(), self.events.append, expected=devices)
        keys = {identity.name: identity.public_key for identity in self.identities}
        self.coordinator = self.endpoints[COORDINATOR] = Endpoint(self.identity, keys, Fleet(self.run))
        self.devices, self._engines, self._data = {}, {}, data
        for number in range(devices):
            self.boot(number, policy(number) if policy else Policy(), kind)

    def boot(self, number, policy, kind=Device, ledger=None):
        """Starts a device, or restarts it with nothing but its key and `ledger`."""
        identity, records = self.identities[number], self._data(number)
        device = kind(
            identity.name, lambda *_: records, policy, ledger or Ledger(policy), Inline(), self._engines
        )
        self.devices[identity.name] = device
        self.endpoints[identity.name] = Endpoint(identity, {COORDINATOR: self.identity.public_key}, device)
        return device

    def finish(self):
        self.run_until(lambda: self.run.finished)
        while self.turn():
            pass
        return self

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def miss(self):
        """How far the served slopes are from the truth, where knowing nothing scores 1."""
        return float(np.linalg.norm(self.run.versions.served[:WIDTH] - TRUTH) / np.linalg.norm(TRUTH))


def overhear(federation, name=COORDINATOR):
    """Every message that one party's machine is handed, with its sender."""
    machine, heard = federation.endpoints[name].machine, []
    receive = machine.receive
    machine.receive = lambda peer, message, now: heard.append((peer, message)) or receive(peer, message, now)
    return heard
