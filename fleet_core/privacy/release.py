"""What a ticket's terms mean for privacy, worked out the same way by the coordinator and by each device.

Two data sets are neighbours if one unit's contribution is replaced by zeros. Taking part is public, so no
credit is taken for sampling devices.
"""

import math

from fleet_core.job.spec import Privacy
from fleet_core.kernels.clip import rounded_norm_bound
from fleet_core.privacy.accountant import MIN_SHARE_SIGMA, discrete_sum_rho
from fleet_core.protocol.messages import Terms

TALLY_ONE = 256  # a tally is a number from -1 to 1, in these steps
VOTE_SPAN = 0.05  # the relative change in error that counts as a full vote


def update_tallies(privacy: Privacy) -> int:
    """An update comes with whether it was clipped, unless its examples were clipped one by one."""
    return int(privacy.unit == "device")


def vote_tallies(privacy: Privacy) -> int:
    """A vote comes with the gain over the baseline, unless that would cost budget."""
    return 1 if privacy.noised else 2


def vector_sensitivity(terms: Terms, privacy: Privacy) -> float:
    """How far one unit can move the summed vector, in steps and after rounding."""
    if privacy.unit == "subject":
        # The device rounds its subjects' total, so one subject can also tip every value by one step.
        return terms.clip / terms.step + math.sqrt(terms.count)
    return rounded_norm_bound(terms.clip / terms.step, terms.count)


def tally_sensitivity(terms: Terms, privacy: Privacy) -> float:
    """A subject is only part of a device, and can swing its tallies from one bound to the other."""
    return TALLY_ONE * math.sqrt(terms.tallies) * (2 if privacy.unit == "subject" else 1)


def sure_shares(terms: Terms, privacy: Privacy) -> int:
    """Noise shares in any sum that is opened: the quorum, less the members who may withhold theirs."""
    return max(terms.quorum - math.ceil(privacy.hostile_share * terms.size), 1)


def release_rho(terms: Terms, privacy: Privacy) -> float:
    """The cost of one upload, in zCDP. Infinite if any part of it goes without noise."""
    parts = [
        (vector_sensitivity(terms, privacy), terms.sigma, terms.count),
        (tally_sensitivity(terms, privacy), terms.tally_sigma, terms.tallies),
    ]
    shares = sure_shares(terms, privacy)
    return sum(
        discrete_sum_rho(sensitivity, sigma, shares, count) if sigma >= MIN_SHARE_SIGMA else math.inf
        for sensitivity, sigma, count in parts
        if count
    )
