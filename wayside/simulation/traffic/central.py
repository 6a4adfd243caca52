"""The baseline with all data in one place: trained as a lone device would, with the whole fleet's cap on steps."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from edge_agent.intake.series import Series
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.traffic import Errors, TrafficData
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.job.spec import Job, Privacy
from wayside.simulation.traffic.serving import serve


def train_centrally(
    job: Job, devices: int, artifact: Artifact, series: Series, graph: Floats | None
) -> Errors:
    training = replace(job.training, most_steps=devices * job.training.most_steps)
    job = replace(job, training=training, privacy=Privacy())
    data, engine = TrafficData(series, graph, artifact.manifest), Engine(artifact)
    learner = Learner(job, engine, artifact.weights, data, np.random.default_rng(job.seed))
    predict = partial(engine.predict, learner.train_alone(artifact.weights))
    return serve(data, predict, Congestion.of(series, data.split.train_end)).errors
