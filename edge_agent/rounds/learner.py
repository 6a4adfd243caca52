"""A device's heavy work for one job: training, scoring a candidate, and personalizing what it serves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from edge_agent.tasks.task import LocalData, Score
from edge_agent.training.engine import Engine, TrainState
from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.privacy.release import VOTE_SPAN

STEPS_PER_DRAW = 25  # bounds the memory that examples take
LONE_EFFORTS = (2, 6)  # times a federated device's epochs: short series overfit the second, long ones need it
NOISED_STAGES = 40  # of personalizing under noise, however long the job: rounds wait for the same thread
PERSONAL_STAGES = 4  # fine-tuning keeps the best of this many stops


class Learner:
    """Its methods run one at a time, away from the thread that answers the network."""

    additive = False  # whether several people's updates add up, as gradients of a likelihood do

    def __init__(
        self, job: Job, engine: Engine, weights: Floats, data: LocalData, rng: np.random.Generator
    ) -> None:
        if job.privacy.unit == "subject" and data.subjects > job.privacy.subjects:
            raise InputError(
                f"the device holds more than {job.privacy.subjects} subjects; raise privacy.subjects"
            )
        self.job, self.engine, self.data = job, engine, data
        self.shared = engine.manifest.shared
        self.pace: Callable[[int], Iterator[int]] = _unpaced  # deals steps out in slices, and may stop early
        self.guarded = job.privacy.noised  # a scheduler sets it for more cases
        self.personal = weights[self.shared :].copy()
        self.rng = rng

    def with_personal(self, shared: Floats) -> Floats:
        """Full weights: these shared ones, and the device's own as they stand."""
        return np.concatenate([shared, self.personal])

    def update(self, base: Floats, round_: int) -> Floats:
        """The way this device would move the shared weights, per unit of learning rate."""
        if self.job.privacy.unit == "subject":
            return self._clipped_descent(base)
        if not self.data.examples:
            return np.zeros_like(base)
        # Moments start afresh: those of the last round point from weights that the fleet has left.
        rate, state = self.job.learning_rate(round_), self.engine.start(self.with_personal(base))
        self.train(state, self.steps(), rate, anchor=base)
        if not np.isfinite(state.weights).all():
            return np.zeros_like(base)
        self.personal = state.weights[self.shared :].copy()
        return (state.weights[: self.shared] - base) / np.float32(rate)

    def vote(self, candidate: Floats, served: Floats) -> list[float]:
        """The candidate's gain over the model in service, and its gain over the baseline, each from -1 to 1."""
        new, old = self.score(candidate), self.score(served)
        if new is None or old is None:
            return [0.0, 0.0]
        return [_gain(new.error, old.error, VOTE_SPAN), _gain(new.error, new.baseline_error, 1.0)]

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        return self.data.score(partial(self.engine.predict, weights), examples or self.job.promotion.examples)

    def personalize(self, served: Floats) -> Floats:
        """`served`, fine-tuned on this device's records if that lowers its held-out error."""
        training = self.job.training
        if self.job.privacy.noised and training.personal_steps:  # the fleet could teach it only so much
            return self._follow_schedule(served, LONE_EFFORTS[0], min(self.job.rounds, NOISED_STAGES))
        steps = math.ceil(
            min(training.personal_steps, self.data.examples / training.batch_size) / PERSONAL_STAGES
        )
        rates = [training.learning_rate / 4 / 2**stage for stage in range(PERSONAL_STAGES)]
        return self.best_of(served, steps, rates if steps else [])

    def train_alone(self, start: Floats) -> Floats:
        """The best, by held-out error, of a short and a long schedule with no other device."""
        return self.best([self._follow_schedule(start, effort, self.job.rounds) for effort in LONE_EFFORTS])

    def best(self, tries: list[Floats]) -> Floats:
        return min(tries, key=lambda weights: score.error if (score := self.score(weights)) else 0.0)

    def _follow_schedule(self, start: Floats, effort: int, stages: int) -> Floats:
        training = self.job.training
        # With no fleet's worth of records behind the model, a floor on steps would only overfit it.
        wanted = math.ceil(effort * training.epochs * self.data.examples / training.batch_size)
        steps = min(wanted, LONE_EFFORTS[0] * training.most_steps)
        rates = [self.job.learning_rate(n * self.job.rounds // stages) for n in range(stages)]
        return self.best_of(start, steps, rates)

    def best_of(self, start: Floats, steps: int, rates: list[float]) -> Floats:
        score = self.score(start)
        if score is None or not self.data.examples:
            return start
        best, least, state = start, score.error, self.engine.start(start)
        for rate in rates:
            self.train(state, steps, rate)
            if (score := self.score(state.weights)) and score.error < least:
                best, least = state.weights.copy(), score.error
        return best

    def steps(self) -> int:
        training = self.job.training
        # Under noise the time that training takes must not tell how many records there are.
        examples = 0 if self.guarded else self.data.examples
        wanted = round(training.epochs * examples / training.batch_size)
        return min(max(wanted, training.least_steps), training.most_steps)

    def train(self, state: TrainState, steps: int, rate: float, anchor: Floats | None = None) -> None:
        size = self.job.training.batch_size
        proximal = 0.0 if anchor is None else self.job.training.proximal
        for count in self.pace(steps):
            examples = self.data.sample(count * size, self.rng)
            self.engine.train(state, examples, size, rate, anchor, proximal, self.rng)

    def _clipped_descent(self, base: Floats) -> Floats:
        """Each subject gives at most one batch of examples, so it moves this by at most the example clip."""
        each = self.job.training.batch_size
        examples = self.data.sample_subjects(each, self.rng)
        clip = self.job.privacy.example_clip
        total = self.engine.clipped_gradient(self.with_personal(base), examples, clip, self.rng)
        return total / np.float32(-each)


class SparseLearner(Learner, ABC):
    """Its update touches few weights. It is still sent whole, so nobody sees which."""

    additive = True

    @abstractmethod
    def entries(self, base: Floats, round_: int) -> tuple[Indices, Floats]:
        """The update as distinct places among the shared weights, and its values there."""

    def update(self, base: Floats, round_: int) -> Floats:
        update, (places, values) = np.zeros_like(base), self.entries(base, round_)
        update[places] = values
        return update


def _unpaced(steps: int) -> Iterator[int]:
    return (min(STEPS_PER_DRAW, steps - first) for first in range(0, steps, STEPS_PER_DRAW))


def _gain(error: float, reference: float, span: float) -> float:
    if not math.isfinite(error) or not 0 < reference < math.inf:
        return float(error < reference) - float(error > reference)
    return min(max((1 - error / reference) / span, -1.0), 1.0)
