"""Turns an update or a vote into the integers that go under the masks: prune, clip, round, add noise."""

from dataclasses import dataclass

import numpy as np

from fleet_core.arrays import Floats, Ints
from fleet_core.job.spec import Job
from fleet_core.kernels.clip import clip, round_within
from fleet_core.kernels.noise import add_noise
from fleet_core.kernels.prune import Mask, prune
from fleet_core.kernels.quantize import round_to_grid
from fleet_core.kernels.stream import KeyStream
from fleet_core.privacy.release import TALLY_ONE, update_tallies, vector_sensitivity, vote_tallies
from fleet_core.protocol.messages import Terms


@dataclass(frozen=True)
class Integers:
    vector: Ints
    tallies: Ints


class Encoder:
    def __init__(self, job: Job, shared: int, rng: np.random.Generator) -> None:
        self._job, self._shared, self._rng = job, shared, rng
        # Under noise a residual would carry one round's data into the next at no gain.
        self._residual = None if job.privacy.noised else np.zeros(shared, np.float32)

    def mask(self, terms: Terms) -> Mask:
        return Mask(self._shared, self._job.compression.keep, terms.turn)

    def fits(self, terms: Terms, vote: bool) -> bool:
        privacy = self._job.privacy
        if not vote and privacy.unit == "subject" and terms.clip < privacy.example_clip:
            return False  # examples are clipped to the job's bound, and the ledger goes by the ticket's
        expected = (0, vote_tallies(privacy)) if vote else (self.mask(terms).count, update_tallies(privacy))
        return (terms.count, terms.tallies) == expected

    def update(self, update: Floats, terms: Terms) -> Integers:
        kept = prune(update, self.mask(terms), self._residual, self._job.compression.residual_decay)
        seed = int(self._rng.integers(2**48))
        if self._job.privacy.unit == "subject":  # each example was clipped already
            return self._noised(round_to_grid(kept, terms.step, terms.limit, seed), [], terms)
        was_clipped = not clip(kept, terms.clip) <= terms.clip
        vector = round_within(
            kept, terms.step, terms.limit, vector_sensitivity(terms, self._job.privacy), seed
        )
        return self._noised(vector, [float(was_clipped)], terms)

    def vote(self, tallies: list[float], terms: Terms) -> Integers:
        return self._noised(np.zeros(0, np.int32), tallies[: terms.tallies], terms)

    def _noised(self, vector: Ints, tallies: list[float], terms: Terms) -> Integers:
        bounded = np.rint(np.nan_to_num(tallies).clip(-1, 1) * TALLY_ONE).astype(np.int32)
        if self._job.privacy.noised:
            stream = KeyStream()
            for values, sigma in ((vector, terms.sigma), (bounded, terms.tally_sigma)):
                if values.size:
                    add_noise(values, sigma, stream)
        return Integers(vector, bounded)
