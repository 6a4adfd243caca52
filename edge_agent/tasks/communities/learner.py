"""A person's part in a round of `communities`: a gradient for the autoencoder, and a share in the centres' sums."""

import numpy as np

from edge_agent.rounds.learner import Learner
from edge_agent.tasks.communities.examples import HeatMaps
from fleet_core.arrays import Floats

MEMBER = 0.53  # times the embedding, the heat map and a count of one, which each have a norm of 1
SHARPNESS = 5  # the power on memberships. With all-or-nothing ones, a rounding error can tip people over
GRADIENT_SCALE, GRADIENT_NORM = 0.2, 0.39  # so that a whole update stays within a norm of 1
WARM_SHARE = 1 / 3  # of the rounds, in which the autoencoder only learns to rebuild the maps
CLUSTERING = 0.3  # the weight of DEC's loss afterwards


class CommunityLearner(Learner):
    additive = True
    data: HeatMaps

    def update(self, base: Floats, round_: int) -> Floats:
        if not self.data.examples:
            return np.zeros_like(base)
        batch, (profiles, sizes, *_) = self.data.parts.train, self.engine.manifest.spans
        clustering = np.array([CLUSTERING * (round_ >= WARM_SHARE * self.job.rounds)], np.float32)
        state = self.engine.start(base)
        self.engine.train(state, {**batch, "clustering": clustering}, 1, 1.0)
        update: Floats = state.weights - base
        update *= min(GRADIENT_SCALE, GRADIENT_NORM / (float(np.linalg.norm(update)) + 1e-9))

        (output,), (heat,) = self.engine.predict(base, batch), batch["heat"]
        shares, embedding = output[: sizes.size] ** SHARPNESS, output[sizes.size : -len(heat)]
        update[sizes.place] = weights = MEMBER * shares / shares.sum()
        update[profiles.place] = np.outer(weights, np.append(embedding, heat)).ravel()
        return update

    def personalize(self, served: Floats) -> Floats:
        """Communities mean the same to everyone only if everyone holds the same model."""
        return served

    def train_alone(self, start: Floats) -> Floats:
        """Alone, a person has the public regions that the job starts from."""
        return start
