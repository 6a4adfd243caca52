"""Devices whose records line up by number, for the staged models of this folder."""

import dataclasses

import msgspec
import numpy as np

from edge_agent.tasks.task import KEYS, Score
from tests.federation import Federation, job_with, line_artifact
from tests.lockstep.models import WIDTH

RECORDS = 400
WORLD = np.random.default_rng(0).normal(size=(3, RECORDS, WIDTH)).astype("f4")


class Pieces:
    """One of three devices. Its target is the mean of the other two's first columns, which it never sees."""

    subjects, examples = 1, 300

    def __init__(self, number):
        self.aligned = self
        self.x = WORLD[number % 3]
        self.y = (WORLD[:, :, :1].sum(0) - self.x[:, :1]) / 4

    def extent(self, part):
        return (0, self.examples) if part == "train" else (self.examples, RECORDS)

    def keys_for(self, examples):
        return min(examples, RECORDS - self.examples)

    def examples_at(self, keys):
        return {"x": self.x[keys], "y": self.y[keys], KEYS: keys}

    def score_at(self, predict, keys):
        miss = predict(self.examples_at(keys)) - self.y[keys]
        return Score(float(np.abs(miss).mean()), float(np.abs(self.y[keys]).mean()))

    def sample(self, count, rng):
        return self.examples_at(rng.integers(self.examples, size=count))

    def score(self, predict, limit):
        return self.score_at(predict, np.arange(self.examples, RECORDS))


def summing_artifact():
    """A plain model whose task asks for sums."""
    artifact = line_artifact()
    manifest = msgspec.structs.replace(artifact.manifest, settings={"lockstep": 1})
    return dataclasses.replace(artifact, manifest=manifest)


def seated(devices, *overrides, policy=None):
    """A federation past its one round, whose devices keep their groups for serving."""
    job = job_with("rounds=1", *overrides)
    return Federation(job, devices, policy, artifact=summing_artifact()).finish()


def everywhere(federation, work, names=None):
    """`work(group, number)` on each device's own executor. An exception stands in for its result."""
    futures = [
        device.executor_for(1).submit(work, device.groups[1], number)
        for number, (name, device) in enumerate(federation.devices.items())
        if names is None or name in names
    ]
    federation.run_until(lambda: all(future.done() for future in futures))
    return [future.exception() or future.result() for future in futures]
