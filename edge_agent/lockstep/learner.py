"""A device's work on a staged model: in step with its group, or alone when the group is silent."""

import contextlib
import hashlib
import itertools
from functools import partial
from typing import Literal, Protocol

import numpy as np

from edge_agent.lockstep.group import Group, Meeting
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.task import KEYS, Predict, Score
from edge_agent.training.engine import Engine, TrainState
from edge_agent.training.staged import Passes
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.errors import InputError
from fleet_core.lockstep.member import Silent


class AlignedData(Protocol):
    """Records that line up with other members' by a key: a time step since 1970, or a shared record's number."""

    def extent(self, part: Literal["train", "validation"]) -> tuple[int, int]:
        """The first key, and one past the last."""

    def examples_at(self, keys: Indices) -> Batch:
        """Training examples. A key with no record gives one that carries no weight."""

    def score_at(self, predict: Predict, keys: Indices) -> Score | None:
        """As `score`. It calls `predict` on all the keys, whatever it holds: the others are waiting."""

    def keys_for(self, examples: int) -> int:
        """How many keys make that many examples."""


def learner_for(engine: Engine) -> type[Learner]:
    return StagedLearner if engine.manifest.staging else Learner


def passes_in(meeting: Meeting, engine: Engine) -> Passes:
    return Passes(engine, meeting.exchange, meeting.is_member, meeting.is_hub)


def predict_in_step(
    group: Group, engine: Engine, weights: Floats, batch: Batch, patience_s: float | None = None
) -> Floats:
    """With members that predict the same keys meanwhile. Raises Silent otherwise."""
    topic = f"predict:{hashlib.sha256(batch[KEYS].astype('<i8').tobytes()).hexdigest()[:16]}"
    return _predict(passes_in(group.convene(topic, (), patience_s)[0], engine), weights, batch)


def _predict(passes: Passes, weights: Floats, batch: Batch) -> Floats:
    """A party that does not hold the prediction gets no rows."""
    found = passes.predict(weights, batch)
    return np.empty((0, *passes.manifest.output.shape), np.float32) if found is None else found


class StagedLearner(Learner):
    """Its data has an `AlignedData` as `aligned`."""

    group: Group | None = None
    _round = 0

    def use_group(self, group: Group) -> None:
        self.group = group

    @property
    def aligned(self) -> AlignedData:
        aligned: AlignedData | None = getattr(self.data, "aligned", None)
        if aligned is None:
            raise InputError(
                f"{self.engine.manifest.name} has stages, and this task cannot align its records"
            )
        return aligned

    def predict(self, weights: Floats, batch: Batch) -> Floats:
        with contextlib.suppress(Silent):
            if self.group:
                return predict_in_step(self.group, self.engine, weights, batch)
        return self.engine.predict(weights, batch)

    def update(self, base: Floats, round_: int) -> Floats:
        self._round = round_
        return super().update(base, round_)

    def train(self, state: TrainState, steps: int, rate: float, anchor: Floats | None = None) -> None:
        """Steps that the group did not finish are taken alone, and those that it did are kept."""
        before = state.steps
        with contextlib.suppress(Silent):
            if self.group:
                return self._train_in_step(self.group, state, steps, rate, anchor)
        return super().train(state, max(steps - (state.steps - before), 0), rate, anchor)

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        with contextlib.suppress(Silent):
            if self.group:
                wanted = self.aligned.keys_for(examples or self.job.promotion.examples)
                meeting, keys, wanted = self._convene(self.group, "score", "validation", wanted)
                chosen = np.unique(np.linspace(keys.start, keys.stop - 1, wanted).round().astype(np.int64))
                predict = partial(_predict, passes_in(meeting, self.engine), weights)
                return self.aligned.score_at(predict, chosen)
        return super().score(weights, examples)

    def vote(self, candidate: Floats, served: Floats) -> list[float]:
        """It abstains if it scored one model with its group and the other alone."""
        before = self.group.usage.silences if self.group else 0
        tallies = super().vote(candidate, served)
        return [0.0, 0.0] if self.group and self.group.usage.silences - before == 1 else tallies

    def personalize(self, served: Floats) -> Floats:
        """Its personal weights are trained in the rounds. Tuning it alone would put it out of step."""
        return served

    def train_alone(self, start: Floats) -> Floats:
        group, self.group = self.group, None
        try:
            return super().train_alone(start)
        finally:
            self.group = group

    def _train_in_step(
        self, group: Group, state: TrainState, steps: int, rate: float, anchor: Floats | None
    ) -> None:
        """The member with the fewest steps to spare sets the pace. A count of none ends the round for all."""
        size, proximal = self.job.training.batch_size, self.job.training.proximal
        for own in itertools.chain(self.pace(steps), [0]):
            left = own
            while left or not own:
                meeting, keys, count = self._convene(group, f"train:{self._round}", "train", left)
                if not count:
                    return
                rng = np.random.default_rng([self.job.seed, self._round, state.steps])
                examples = self.aligned.examples_at(rng.integers(keys.start, keys.stop, count * size))
                passes_in(meeting, self.engine).train(state, examples, size, rate, anchor, proximal, self.rng)
                left -= count

    def _convene(
        self, group: Group, topic: str, part: Literal["train", "validation"], count: int
    ) -> tuple[Meeting, range, int]:
        first, end = self.aligned.extent(part)
        meeting, (minus_first, end, least) = group.convene(topic, [-first, end, count])
        if not first <= -minus_first < end or not 0 <= least <= count:
            raise Silent("the members have no records in common")
        return meeting, range(-minus_first, end), least
