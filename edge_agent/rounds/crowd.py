"""A device that holds several people, such as an operator's server. Each trains apart, and is clipped apart."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from edge_agent.rounds.learner import Learner, SparseLearner
from edge_agent.tasks.examples import Examples, size
from edge_agent.tasks.task import Predict, Score
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.kernels.clip import clip


class Pooled:
    """Several people's examples as one body of records."""

    def __init__(self, people: list[Examples]) -> None:
        self.people, self._counts = people, np.array([one.examples for one in people])
        self.examples, self.subjects = int(self._counts.sum()), len(people)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        shares = rng.multinomial(count, self._counts / self.examples)
        drawn = _joined([self.people[n].sample(int(shares[n]), rng) for n in np.flatnonzero(shares)])
        order = rng.permutation(count)
        return {name: array[order] for name, array in drawn.items()}

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return _joined([one.sample_subjects(each, rng) for one in self.people])

    def score(self, predict: Predict, limit: int) -> Score | None:
        scored = [one for one in self.people if size(one.parts.validation)][:limit]
        return mean_score([one.score(predict, max(limit // len(scored), 1)) for one in scored])


class Crowd(Learner):
    """Its update is the sum of its people's. Their personal weights stay with their own learners."""

    def __init__(
        self,
        job: Job,
        engine: Engine,
        weights: Floats,
        people: Mapping[str, Examples],
        kind: type[Learner],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(job, engine, weights, Pooled(list(people.values())), rng)
        self._kind, self._weights = kind, weights
        self.members: dict[str, Learner] = {}
        self.admit(people)

    def admit(self, people: Mapping[str, Examples]) -> None:
        """Takes these people and records in place of the last. Those who stay keep their personal weights."""
        privacy = self.job.privacy
        if privacy.unit == "subject" and len(people) > privacy.subjects:
            raise InputError(f"the device holds more than {privacy.subjects} people; raise privacy.subjects")
        own, before = replace(self.job, privacy=replace(privacy, unit="device")), self.members
        self.data = Pooled(list(people.values()))
        self.members = {
            name: before.get(name) or self._kind(own, self.engine, self._weights, data, self.rng.spawn(1)[0])
            for name, data in people.items()
        }
        for name, data in people.items():
            self.members[name].data = data

    def personalize(self, served: Floats) -> Floats:
        """No one model is personal to all of them: each member's learner does that."""
        return served

    def update(self, base: Floats, round_: int) -> Floats:
        total = np.zeros_like(base)
        for member in self.members.values():
            member.pace, member.guarded = self.pace, self.guarded
            places, update = _entries(member, base, round_)
            if not np.isfinite(update).all():
                continue
            if self.job.privacy.unit == "subject":
                clip(update, self.job.privacy.example_clip)
            total[places] += update
        summed = self.job.privacy.unit == "subject" or all(one.additive for one in self.members.values())
        return total if summed else total / np.float32(len(self.members))

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        own, asked = weights.copy(), list(self.members.values())[:examples]
        each, scores = examples and max(examples // len(asked), 1), []
        for member in asked:
            own[self.shared :] = member.personal
            scores.append(member.score(own, each))
        return mean_score(scores)


def members_of(learner: Learner, people: Mapping[str, Examples]) -> Mapping[str, Learner]:
    """Each person's own learner, on a device with one or with many."""
    return learner.members if isinstance(learner, Crowd) else dict.fromkeys(people, learner)


def learner_for(
    job: Job,
    engine: Engine,
    weights: Floats,
    people: Mapping[str, Examples],
    kind: type[Learner],
    rng: np.random.Generator,
) -> Learner:
    if len(people) == 1 and job.privacy.unit == "device":
        return kind(job, engine, weights, next(iter(people.values())), rng)
    return Crowd(job, engine, weights, people, kind, rng)


def mean_score(scores: list[Score | None]) -> Score | None:
    found = [(score.error, score.baseline_error) for score in scores if score]
    return Score(*np.mean(found, axis=0).tolist()) if found else None


def _entries(member: Learner, base: Floats, round_: int) -> tuple[Indices | slice, Floats]:
    if isinstance(member, SparseLearner):
        return member.entries(base, round_)
    return slice(None), member.update(base, round_)


def _joined(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
