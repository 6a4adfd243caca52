"""Screens sums by their distance from a robust centre, with a threshold that corrects itself.

The centre is the coordinate-wise median. The yardstick is the lower quartile of the distances, because a fifth
of hostile devices is enough to taint most cohorts of four.
"""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.aggregation.sums import CohortSum
from coordinator.trust.bearings import LEAST_COHORTS
from fleet_core.arrays import Doubles, Flags, Floats
from fleet_core.kernels.robust import median

FIRST_SLACK, LEAST_SLACK, MOST_SLACK = 1.35, 1.25, 1.8  # the threshold, in yardsticks
FALSE_ALARMS = 0.02  # the share of well-regarded cohorts that the threshold settles at rejecting
PACE = 0.25
MOST_RISE = 0.02  # in one round, so that attackers are found before they can stretch it
LEAST_YARDSTICK = 0.85  # however small most updates are, an honest one may reach the clip
CENTRES_KEPT = 3  # for sums that come late
CENTRE_ROWS = 128  # more would not make the median better


class Screen:
    def __init__(self, slack: float = FIRST_SLACK) -> None:
        self.slack = slack
        self._references: dict[int, tuple[Floats, float]] = {}  # centre and yardstick, by the mask's turn

    def far(self, sums: Sequence[CohortSum], trusted: Flags, regarded: Flags) -> Flags:
        """Which of these sums, all under one mask, lie too far out.

        The `trusted` ones set the centre, and those in good regard correct the threshold.
        """
        turn, peers = sums[0].mask.turn, [one for one, good in zip(sums, trusted, strict=True) if good]
        if turn not in self._references and len(peers) >= LEAST_COHORTS:
            centre = median(np.stack([one.mean for one in peers[:: math.ceil(len(peers) / CENTRE_ROWS)]]))
            yardstick = max(float(np.quantile(_distances(peers, centre), 0.25)), LEAST_YARDSTICK)
            kept = list(self._references.items())[1 - CENTRES_KEPT :]
            self._references = dict([*kept, (turn, (centre, yardstick))])
        if turn not in self._references:
            return np.zeros(len(sums), np.bool_)
        centre, yardstick = self._references[turn]
        # A cohort with more noise than its peers lies further out through no fault of its members.
        noise = np.array([one.noise * math.sqrt(len(one.survivors)) for one in sums])
        far: Flags = _distances(sums, centre) > self.slack * np.hypot(yardstick, noise)
        if regarded.any():
            change = min(PACE * (float(far[regarded].mean()) - FALSE_ALARMS), MOST_RISE)
            self.slack = min(max(self.slack * math.exp(change), LEAST_SLACK), MOST_SLACK)
        return far


def _distances(sums: Sequence[CohortSum], centre: Floats) -> Doubles:
    """In clips, scaled so that cohorts of any size compare."""
    return np.array(
        [float(np.linalg.norm(one.mean - centre)) * math.sqrt(len(one.survivors)) for one in sums]
    )
