"""Generated commuters who choose by a known logit, as tables and as a slow, obvious likelihood."""

import functools

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from edge_agent.tasks.choice import TASK
from edge_agent.tasks.definition import Context
from wayside.simulation.exporting import export_for_people
from wayside.simulation.settings import load_simulation

MODES = ("bus", "car", "bike")
TRUTH = np.array([0.5, -0.4, -1.2, -0.8])  # car, bike, time per 10 minutes, cost
STATED = (
    "data.alternatives=bus,car,bike",
    "data.person=id",
    "data.choice=picked",
    "data.attributes.time=time_{}",
    'data.attributes.cost={bus="fare", car="fuel"}',
    'data.available={car="has_car"}',
    "data.scale.time=10",
    "data.scale.cost=1",
    "data.traits=job",
    'data.categories.job=["clerk", "nurse", "student"]',
)


class Commuters:
    def __init__(self, people, each, seed=0, nurses_cycle=0.0):
        rng, count = np.random.default_rng(seed), people * each
        self.person = np.repeat(np.arange(people), each)
        self.job = rng.choice(["clerk", "nurse", "student"], people)[self.person]
        self.time = rng.uniform(10, 40, (count, 3)).round(1)
        self.cost = rng.uniform(0, 3, (count, 3)).round(2) * [1, 1, 0]
        self.offered = np.c_[np.ones(count), rng.random(count) < 0.8, np.ones(count)].astype(bool)
        constants = np.broadcast_to(np.eye(3)[:, 1:], (count, 3, 2))
        self.design = np.dstack([constants, self.time / 10, self.cost])
        utility = self.design @ TRUTH + rng.gumbel(size=(count, 3))
        utility[:, 2] += nurses_cycle * (self.job == "nurse")
        self.chosen = np.where(self.offered, utility, -np.inf).argmax(1)

    def write(self, path):
        lines = ["id,job,has_car,time_bus,time_car,time_bike,fare,fuel,picked"]
        for n, person in enumerate(self.person):
            cells = [person, self.job[n], int(self.offered[n, 1]), *self.time[n], *self.cost[n, :2]]
            lines.append(",".join(map(str, [*cells, MODES[self.chosen[n]]])))
        path.write_text("\n".join(lines) + "\n")
        return path

    def log_likelihoods(self, coefficients):
        """Of each choice."""
        logs = log_softmax(np.where(self.offered, self.design @ coefficients, -np.inf), axis=1)
        return logs[np.arange(len(logs)), self.chosen]

    def maximum(self):
        return minimize(lambda at: -self.log_likelihoods(at).sum(), np.zeros(4), tol=1e-9).x

    def scores(self, at):
        """(choices, coefficients), by finite differences."""
        return (
            np.array(
                [self.log_likelihoods(at + h) - self.log_likelihoods(at - h) for h in 1e-4 * np.eye(4)]
            ).T
            / 2e-4
        )

    def information(self, at):
        return np.array([(self.scores(at - h) - self.scores(at + h)).sum(0) for h in 1e-3 * np.eye(4)]) / 2e-3


def settings_with(*overrides):
    return load_simulation(None, [*STATED, *overrides], {"task": "choice"})


@functools.cache
def artifact_for(model="mnl"):
    return export_for_people(settings_with(f"model={model}"), None)


def examples_of(path, manifest, *overrides):
    """Each person's, with nothing held out."""
    settings = settings_with(f"data.paths={path}", *overrides)
    dataset = TASK.read(settings.data)
    context = Context(settings.job(), manifest, settings.data, dataset.public, False)
    return [TASK.prepare(own, context) for own in dataset.people.values()]
