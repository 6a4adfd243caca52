"""A federation in memory whose devices have real schedulers, on boards and clocks that a test controls."""

import datetime as dt

from msgspec.structs import replace

from coordinator.rounds.events import RoundClosed
from edge_agent.rounds.device import Device
from edge_agent.scheduler.probes import Clock, Resources
from edge_agent.scheduler.scheduler import Scheduler
from edge_agent.tasks.task import Signals
from firmware_profiles import load_profile
from tests.federation import Federation, Points, job_with

START = dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC)
HOUR_S = 3600
BATCH = 16


def profile_with(name="pi4", **tables):
    profile = load_profile(name)
    changes = {
        key: replace(getattr(profile, key), **value) if isinstance(value, dict) else value
        for key, value in tables.items()
    }
    return replace(profile, **changes)


class Bench(Clock, Points):
    """One device's board, clock and growing records. Training steps and pauses are what take time."""

    def __init__(self, number, examples=200):
        Points.__init__(self, number, examples)
        self.network = None
        self.spent_s, self.step_s = 0.0, 0.001
        self.resources, self.news = Resources(), Signals()
        self.steps = self.refreshes = 0
        self.on_step = self.on_sleep = lambda: None

    def now(self):
        return self.spent_s + (self.network.now if self.network else 0.0)

    def local(self):
        return START + dt.timedelta(seconds=self.now())

    def sleep(self, seconds):
        self.spent_s += seconds
        self.on_sleep()

    def sample(self, count, rng):
        self.steps += count // BATCH
        self.spent_s += count // BATCH * self.step_s
        self.on_step()
        return super().sample(count, rng)

    def refresh(self):
        self.refreshes += 1
        self.news = Signals()

    def signals(self):
        return self.news


class Rig(Federation):
    def __init__(self, *settings, devices=4, profile=None, examples=200):
        """The first device has `profile`, and the others are a Raspberry Pi 4."""
        self.benches = [Bench(number, examples) for number in range(devices)]
        profiles = [profile or profile_with(), *[profile_with()] * (devices - 1)]
        self.schedulers = [
            Scheduler(own, lambda bench=bench: bench.resources, clock=bench)
            for own, bench in zip(profiles, self.benches, strict=True)
        ]
        schedulers = self.schedulers

        class Scheduled(Device):
            def joined(self, participant):
                schedulers[int(self.name[1:])].adopt(participant)
                super().joined(participant)

        job = job_with("training.least_steps=12", *settings)
        super().__init__(job, devices, kind=Scheduled, data=self.benches.__getitem__)
        for bench in self.benches:
            bench.network = self

    def live(self, seconds, stride_s=600):
        """Lets time pass in strides, settling all that follows from each."""
        for _ in range(round(seconds / stride_s)):
            self.now += stride_s
            while self.turn() or self.turn():
                pass
        return self

    def why_not(self, number=0):
        return self.schedulers[number].status().why_not.get(1)

    def causes(self, number=0):
        return dict(self.schedulers[number].schedules[1].causes)

    def contributors(self):
        return [closed.contributors for closed in self.of(RoundClosed)]
