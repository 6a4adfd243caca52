"""A device's part in a choice job. The maths is in the model's step graph: see `model_export.models.choice`."""

import time
from functools import partial

import numpy as np

from edge_agent.rounds.learner import Learner
from edge_agent.tasks.choice.examples import ChoiceExamples
from edge_agent.tasks.examples import rows, size
from edge_agent.tasks.task import Score
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats

ALONE_WIDENING = 8 / 3  # of the prior on a person's tastes, where they have no shared ones to lean on
MOST_PERSONAL_STEPS = 50


def stepped(engine: Engine, weights: Floats, batch: Batch, personal: float, steps: int = 1) -> Floats:
    """The weights after steps on the whole batch, from zeros in the person's own. If it fails, those stay zero."""
    start = np.concatenate(
        [weights[: engine.manifest.shared], np.zeros_like(weights[engine.manifest.shared :])]
    )
    if not (count := size(batch)):
        return start
    state, repeated = (
        engine.start(start),
        rows(batch, np.arange(steps * count) % count) if steps > 1 else batch,
    )
    engine.train(state, {**repeated, "personal": np.full(steps * count, personal, np.float32)}, count, 1.0)
    return state.weights if np.isfinite(state.weights).all() else start


def summed_update(engine: Engine, weights: Floats, batch: Batch) -> Floats:
    """The gradient of the batch's log-likelihood on the shared weights, with its statistics."""
    shared = engine.manifest.shared
    return stepped(engine, weights, batch, 0.0)[:shared] - weights[:shared]


class ChoiceLearner(Learner):
    """The shared model is the pooled one: nobody's own weights enter an update or a vote."""

    additive = True
    data: ChoiceExamples

    def update(self, base: Floats, round_: int) -> Floats:
        started = time.thread_time()
        update = summed_update(self.engine, self.with_personal(base), self.data.parts.train)
        self.data.update_s[min(round_, self.job.rounds)] = time.thread_time() - started
        return update

    def personalize(self, served: Floats) -> Floats:
        return self._fitted(served, self.data.parts.train, 1.0)

    def train_alone(self, start: Floats) -> Floats:
        return self._fitted(start, self.data.parts.train, ALONE_WIDENING)

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        """Own weights would flatter themselves, so they are refitted without the newest choice, and scored on it."""
        if not weights[self.shared :].any():
            return super().score(weights, examples)
        train = self.data.parts.train
        older, newest = rows(train, slice(-1)), rows(train, slice(-1, None))
        if not size(newest):
            return None
        error = partial(self.data.error, batch=newest)
        habit = next(iter(self.data.baselines(newest).values()))
        own = self.engine.predict(self._fitted(weights, older, 1.0), newest)
        return Score(float(error(own)[0]), float(error(habit)[0]))

    def _fitted(self, weights: Floats, batch: Batch, widening: float) -> Floats:
        steps = min(int(self.engine.manifest.settings.get("personal_steps", 1)), MOST_PERSONAL_STEPS)
        return stepped(self.engine, weights, batch, widening, steps)
