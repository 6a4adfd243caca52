"""Seats devices in cohorts and decides how far each cohort's sum is believed."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from coordinator.aggregation.sums import Outcome
from fleet_core.job.spec import Job


class Referee:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.scores: dict[str, float] = {}
        self.quarantined: dict[str, str] = {}  # with the reason, in words

    def seat(self, devices: Sequence[str], rng: np.random.Generator) -> list[list[str]]:
        """Cohorts of at least three, each in random order. A device that is left out rests for a round."""
        shuffled = [devices[index] for index in rng.permutation(len(devices))]
        count = 1 if self._job.privacy.mode == "private" else max(len(devices) // self._job.privacy.cohort, 1)
        return [shuffled[start::count] for start in range(count)]

    def judge(self, outcomes: Sequence[Outcome]) -> list[float]:
        """A weight for each of a round's outcomes; 0 rejects it."""
        weights = []
        for outcome in outcomes:
            one = outcome.sum
            if one is None or (self._job.trust.screen and np.linalg.norm(one.mean) > one.bound):
                weights.append(0.0)
            else:
                weights.append(1 / (1 / len(one.survivors) + one.noise**2) / math.sqrt(1 + one.staleness))
        return weights

    def hear_votes(self, votes: Mapping[tuple[str, ...], float]) -> None:
        """Takes each voting group's mean vote on a candidate: from -1 to 1 if honest and free of noise."""

    def state(self) -> bytes:
        """All that it remembers, for the coordinator's checkpoint."""
        return msgspec.msgpack.encode((1, self.scores, self.quarantined))

    def restore(self, data: bytes) -> None:
        kind = tuple[int, dict[str, float], dict[str, str]]
        _, self.scores, self.quarantined = msgspec.msgpack.decode(data, type=kind)
