"""What the tasks with pooled models share: their job settings, and the same rounds with all records in one place."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from edge_agent.rounds.crowd import Crowd, Pooled
from edge_agent.tasks.definition import R, S, Task
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.job.spec import Job
from fleet_core.pooling import Pooling

NO_CLIP = 4096.0  # without noise a device sends its people's sum, and it holds at most this many
GATHERED = (
    "No list of places was given, so those in the check-ins stand in for a public one. The model shows where they "
    "are, and no privacy figure covers that. A live job takes only a public list, as data.catalogue."
)


class PooledTask(Task[S, R]):
    """Each person's update has a norm of at most 1, and the server follows `fleet_core.pooling`."""

    most_devices = 8
    defaults: ClassVar[Mapping[str, Any]] = {
        "compression.keep": 1.0,
        "compression.upload_bits": 24,
        "compression.download_bits": 16,
        "privacy.clip": 1.0,
        "privacy.example_clip": 1.0,
        "training.final_rate_share": 1.0,  # so that every round gets the same share of the budget
    }

    def train_centrally(
        self, job: Job, engine: Engine, weights: Floats, everyone: Pooled, rng: np.random.Generator
    ) -> Floats:
        """With no rounding, masks, noise or votes."""
        people = {str(number): person for number, person in enumerate(everyone.people)}
        crowd, pooling = Crowd(job, engine, weights, people, self.learner, rng), Pooling(engine.manifest)
        for round_ in range(job.rounds):
            weights = pooling.moved(weights, crowd.update(weights, round_), 0.0, round_ / job.rounds)
        return weights


def without_noise(rounds: int) -> dict[str, Any]:
    return {"rounds": rounds, "promotion.every": rounds, "privacy.clip": NO_CLIP}
