"""What a party releases of its gradient: integers on a public grid, with its own full share of noise.

In an epoch a person is in one step of one middle server and of at most two operators. Each of those three
adds enough noise by itself, since in a sum of two either sender can read the other's part.
"""

import math

import numpy as np

from edge_agent.privacy.ledger import Ledger, Overdrawn
from edge_agent.vertical.post import Disagreement
from fleet_core.arrays import Floats, Ints
from fleet_core.kernels.stream import KeyStream
from fleet_core.lockstep.member import grid_step, to_words
from fleet_core.privacy.accountant import epsilon_for, rho_for, share_sigma
from fleet_core.vertical.plan import Terms

RELEASES = 3  # that one person is in, in an epoch
GRID = 2048  # steps to the clipping norm
MEAN_BOUND = 64.0  # without noise, on each value of a batch's mean gradient
SLACK = 1e-9  # so that the epochs' costs cannot add up to a rounding error over the budget


def epoch_rho(terms: Terms) -> float:
    privacy = terms.job.privacy
    return rho_for(privacy.budget, privacy.delta) * (1 - SLACK) / terms.job.rounds


class Release:
    def __init__(self, terms: Terms, ledger: Ledger, count: int) -> None:
        privacy, self._terms, self._ledger = terms.job.privacy, terms, ledger
        self._people = terms.job.training.batch_size
        self.clip = privacy.example_clip if privacy.noised else None
        if self.clip is None:
            self._bound = MEAN_BOUND * self._people * len(terms.parties.pairs)
            self._step, self.sigma = grid_step(self._bound, 32, len(terms.parties.everyone)), 0.0
        else:
            self._step = self.clip / GRID
            self._bound = self._step * (1 << 30)
            # Rounding the batch's total lets one person tip every value by a step.
            self.sigma = share_sigma(epoch_rho(terms) / RELEASES, GRID + math.sqrt(count), 1, count)

    @property
    def epsilon(self) -> float | None:
        """Spent in this job, by the ledger."""
        return self._ledger.job_epsilon(self._terms.job_id, self._terms.job.privacy) if self.clip else None

    def pay_for(self, epoch: int) -> None:
        """Once, however often it is called. Each party books what the epoch costs a person in all."""
        terms, spent = self._terms, self.epsilon
        if spent is None or spent > epsilon_for((epoch + 0.5) * epoch_rho(terms), terms.job.privacy.delta):
            return
        try:
            self._ledger.charge(terms.job_id, terms.job.privacy, epoch_rho(terms))
        except Overdrawn as error:
            raise Disagreement(f"{error}. Training cannot go on") from None

    def encode(self, gradient: Floats) -> Ints:
        values = to_words(gradient, self._bound, self._step, 32)[0].view(np.int32)
        if self.sigma:
            from fleet_core.kernels.noise import add_noise  # and with it Numba

            add_noise(values, self.sigma, KeyStream())
        return values

    def decode(self, total: Ints) -> Floats:
        """Divided by the public batch size, and never by a count of people."""
        return np.asarray(total * (self._step / self._people), np.float32)
