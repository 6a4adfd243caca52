"""The clip and the privacy budget of each round. Both follow public and released values only."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.privacy.accountant import epsilon_for, rho_for

TRIAL_SHARE = 0.08  # of the job's budget, for votes on candidates
NOISED_TRIALS = 2  # few, so that each is precise enough to mean something
FIRST_CLIP = 2.0  # per kept value, in learning rates: about where this many steps of Adam lead
FIRST_CLIP_STEPS = 10
MARGIN = 1 - 1e-6  # rounding in a device's ledger must never refuse the last round
LEAST_RHO = 1e-8  # of a round; less needs wider noise than a ticket can ask for


class Pacing:
    def __init__(self, job: Job, count: int) -> None:
        self._job = job
        privacy = job.privacy
        first = privacy.clip or _first_clip(job) * math.sqrt(count)
        self.clip = privacy.example_clip if privacy.unit == "subject" else first
        self.usual_clip = self.clip
        self.spent: defaultdict[str, float] = defaultdict(float)  # rho, on updates
        self._total = _total_rho(job)
        last_share = job.learning_rate(job.rounds - 1) / job.training.learning_rate / job.rounds
        if self._total * last_share < LEAST_RHO:
            raise InputError(
                f"privacy.epsilon = {privacy.budget:g} at delta {privacy.delta:g} leaves too little for the "
                f"last of {job.rounds} rounds. Raise privacy.epsilon or privacy.delta, or lower rounds"
            )

    def adapt_clip(self, clipped_share: float, round_: int) -> None:
        """Moves toward the job's quantile (Andrew et al. 2021): fast at first, as the start is a guess."""
        if self._job.privacy.clip:
            return
        excess = min(max(clipped_share, 0.0), 1.0) - (1 - self._job.privacy.clip_quantile)
        pace = 0.3 if self._job.privacy.noised else max(1 / (1 + round_ / 3), 0.3)
        self.clip = min(max(self.clip * math.exp(pace * excess), 1e-6), 1e12)
        self.usual_clip *= (self.clip / self.usual_clip) ** 0.3

    def spend(self, members: Iterable[str], round_: int) -> float:
        """The rho for one cohort's update, which no member's earlier spending rules out.

        Noise reaches the weights in proportion to learning rate times clip. Its total is least when the
        budget is shared out in that same proportion.
        """
        if not self._job.privacy.noised:
            return math.inf
        members = list(members)
        left = (1 - TRIAL_SHARE) * self._total - max(self.spent[member] for member in members)
        later = self._job.rounds - 1 - round_
        rates = [
            self._job.learning_rate(int(n)) for n in np.linspace(round_ + 1, round_ + later, min(later, 64))
        ]
        now = self._job.learning_rate(round_) * self.clip
        rho = left * now / (now + later * self.usual_clip * (float(np.mean(rates)) if rates else 0.0))
        for member in members:
            self.spent[member] += rho
        return rho

    @property
    def trial_rho(self) -> float:
        return _trial_rho(self._total)

    def trial_after(self, rounds_done: int) -> bool:
        job = self._job
        every = math.ceil(job.rounds / NOISED_TRIALS) if job.privacy.noised else job.promotion.every
        return rounds_done % every == 0 or rounds_done == job.rounds


def epsilon_spent(job: Job, spent: Mapping[str, float], trials: int) -> float:
    """The most that any device can have paid in a job with noise: for each ticket and trial so far."""
    rho = max(spent.values(), default=0.0) + trials * _trial_rho(_total_rho(job))
    return epsilon_for(rho, job.privacy.delta)


def _first_clip(job: Job) -> float:
    """More steps lead further. Under noise a wider clip would cost more than the early rounds that it saves."""
    return FIRST_CLIP * (1 if job.privacy.noised else max(job.training.least_steps / FIRST_CLIP_STEPS, 1))


def _total_rho(job: Job) -> float:
    return MARGIN * rho_for(job.privacy.budget, job.privacy.delta) if job.privacy.noised else math.inf


def _trial_rho(total: float) -> float:
    return TRIAL_SHARE * total / NOISED_TRIALS
