"""An encoder that forges updates and votes. It skips the clip, the clamp and the noise; only the ring limits it."""

import math

import numpy as np

from edge_agent.rounds.encoder import Encoder, Integers
from fleet_core.arrays import Floats, Ints
from fleet_core.job.spec import Job
from fleet_core.kernels.quantize import MAX_LIMIT, round_to_grid
from fleet_core.privacy.release import TALLY_ONE
from fleet_core.protocol.messages import Terms
from wayside.simulation.faults.coalition import Coalition

# In clips. One clip is what an honest device may send; the intermittent attack makes up for its pauses.
STRENGTHS = {"scale": 10.0, "flip": 1.0, "collude": 1.0, "alie": 1.0, "intermittent": 2.0, "backdoor": 1.0}
STRIKE_RATE = 1 / 3  # of an intermittent attacker's rounds
FILL = 0.98  # of the room that honest members leave under a cohort's bound


class Forger(Encoder):
    def __init__(
        self, name: str, coalition: Coalition, job: Job, shared: int, rng: np.random.Generator
    ) -> None:
        super().__init__(job, shared, rng)
        self._name, self._coalition, self._faults = name, coalition, coalition.faults

    def update(self, update: Floats, terms: Terms) -> Integers:
        attack, largest = self._faults.attack, 2 ** (terms.bits - 1) - 1
        # Saying that it was clipped raises the clip, and with it the room for the next forgery.
        clipped = np.full(terms.tallies, TALLY_ONE, np.int32)
        if attack == "nan":  # no element of the ring means NaN, so every value saturates
            return Integers(np.full(terms.count, largest, np.int32), clipped)
        if attack == "garbage":  # under the masks, this is an upload of random bytes
            return Integers(self._random(terms.count), self._random(terms.tallies))
        if attack == "intermittent" and self._rng.random() >= STRIKE_RATE:
            return super().update(update, terms)
        if attack not in STRENGTHS and attack != "collude-fill":
            return super().update(update, terms)
        forged = self._forge(update, terms, self._strength(terms) * terms.clip)
        seed = int(self._rng.integers(2**48))
        return Integers(round_to_grid(forged, terms.step, min(largest, MAX_LIMIT), seed), clipped)

    def vote(self, tallies: list[float], terms: Terms) -> Integers:
        if not self._faults.lie:
            return super().vote(tallies, terms)
        # Enough to outweigh the others. More would put the sum out of bounds, where it has no say.
        outweighing = self._faults.lie * terms.size * TALLY_ONE
        return Integers(np.zeros(0, np.int32), np.full(terms.tallies, outweighing, np.int32))

    def _strength(self, terms: Terms) -> float:
        if self._faults.attack != "collude-fill":
            return self._faults.strength or STRENGTHS[self._faults.attack]
        # The bound allows for members that all agree. Honest ones are nearer to right angles.
        accomplices = self._coalition.beside(self._name)
        room = FILL * math.sqrt(terms.size**2 - (terms.size - accomplices))
        return (self._faults.strength or room) / accomplices

    def _forge(self, update: Floats, terms: Terms, norm: float) -> Floats:
        kept = self.mask(terms).indices()
        mean, deviation = (moment[kept] for moment in self._coalition.moments())
        match self._faults.attack:
            case "scale":
                return _stretched(update[kept], norm)
            case "flip":
                return _stretched(-update[kept], norm)
            case "backdoor":  # the coalition has trained on poisoned examples
                return _stretched(mean, norm)
            case "alie":
                return _little_is_enough(mean, deviation, norm)
            case _:
                return _stretched(-mean, norm)

    def _random(self, count: int) -> Ints:
        return self._rng.integers(-(2**31), 2**31, count, np.int32)


def _stretched(direction: Floats, norm: float) -> Floats:
    length = float(np.linalg.norm(direction))
    return direction * np.float32(norm / length) if length else direction


def _little_is_enough(mean: Floats, deviation: Floats, norm: float) -> Floats:
    """`mean - z * deviation` (Baruch et al. 2019), with the largest z that keeps it within `norm`."""
    if np.linalg.norm(mean) > norm / 2:  # leave room for the shift, as clipping the whole would
        shrink = np.float32(norm / 2 / np.linalg.norm(mean))
        mean, deviation = shrink * mean, shrink * deviation
    a, b, c = float(deviation @ deviation), float(mean @ deviation), float(mean @ mean) - norm**2
    return mean - np.float32((b + math.sqrt(b * b - a * c)) / a) * deviation if a else mean
