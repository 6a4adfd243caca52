"""The baseline with everyone's records in one place: the same model, no noise, and then personalized."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from edge_agent.rounds.crowd import Pooled
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.definition import Context, Dataset
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.job.spec import Privacy
from wayside.simulation.people.resident import CENTRAL, SHARED, Totals, tested
from wayside.simulation.settings import Simulation


@dataclass(frozen=True)
class Central:
    weights: Floats
    seconds: float  # of processor time, to train
    totals: dict[str, dict[str, Totals]]  # by person, as personalized and not


def train_centrally(simulation: Simulation, artifact: Artifact, dataset: Dataset[Any]) -> Central:
    task, engine, rng = simulation.definition, Engine(artifact), np.random.default_rng(simulation.seed)
    job = replace(simulation.job(), privacy=Privacy())
    context = Context(job, artifact.manifest, simulation.task_data, dataset.public, True)
    people = {name: task.prepare(records, context) for name, records in dataset.people.items()}
    started = time.process_time()
    weights = task.train_centrally(job, engine, artifact.weights, Pooled(list(people.values())), rng)
    seconds, totals = time.process_time() - started, {}
    for name, data in people.items():
        own: Learner = task.learner(job, engine, weights, data, rng)
        totals[name] = {
            CENTRAL: tested(data, engine, own.best([own.personalize(weights), own.train_alone(weights)])),
            f"central_{SHARED}": tested(data, engine, weights),
        }
    return Central(weights, seconds, totals)
