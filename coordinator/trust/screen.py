"""Screens sums by their distance from a robust centre, with a threshold that corrects itself.

The centre is the coordinate-wise median. The yardstick is the lower quartile of the distances, because a fifth
of hostile devices is enough to taint most cohorts of four.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from coordinator.aggregation.sums import CohortSum
from coordinator.trust.bearings import COHORTS_PER_AXIS, LEAST_COHORTS, legible
from fleet_core.arrays import Doubles, Flags, Floats
from fleet_core.kernels.robust import median

FIRST_SLACK, LEAST_SLACK, MOST_SLACK = 1.35, 1.25, 1.8  # the threshold, in yardsticks
FALSE_ALARMS = 0.02  # the share of well-regarded cohorts that the threshold settles at rejecting
PACE = 0.25
MOST_RISE = 0.008  # in one round, so that attackers are found before they can stretch it
LEAST_YARDSTICK = 0.85  # however small most updates are, an honest one may reach the clip
BEHIND = 0.35  # the yardstick along the centre's own direction, where honest cohorts differ little
CENTRES_KEPT = 3  # for sums that come late
CENTRE_ROWS = 128  # more would not make the median better


@dataclass(frozen=True)
class _Reference:
    centre: Floats
    yardstick: float
    pull: float  # along the centre, of the middle cohort


class Screen:
    def __init__(self, slack: float = FIRST_SLACK) -> None:
        self.slack = slack
        self._references: dict[int, _Reference] = {}  # by the mask's turn

    def far(self, sums: Sequence[CohortSum], trusted: Flags, regarded: Flags) -> Flags:
        """Which of these sums, all under one mask, lie too far from the centre, or too far behind it.

        Those in good regard set the centre and correct the threshold. If they are too few, the trusted ones do.
        """
        turn, chosen = sums[0].mask.turn, regarded if regarded.sum() >= LEAST_COHORTS else trusted
        if turn not in self._references and chosen.sum() >= LEAST_COHORTS:
            kept = list(self._references.items())[1 - CENTRES_KEPT :]
            self._references = dict([*kept, (turn, _reference(list(compress(sums, chosen))))])
        if (reference := self._references.get(turn)) is None:
            return np.zeros(len(sums), np.bool_)
        # A cohort with more noise than its peers lies further out through no fault of its members.
        sizes = np.array([len(one.survivors) for one in sums])
        noise = np.array([one.noise for one in sums]) * np.sqrt(sizes)
        far: Flags = _distances(sums, reference.centre) > self.slack * np.hypot(reference.yardstick, noise)
        if legible(sums) and chosen.sum() > COHORTS_PER_AXIS:
            far |= (reference.pull - _pulls(sums, reference.centre)) * np.sqrt(sizes) > self.slack * BEHIND
        if regarded.any():
            change = min(PACE * (float(far[regarded].mean()) - FALSE_ALARMS), MOST_RISE)
            self.slack = min(max(self.slack * math.exp(change), LEAST_SLACK), MOST_SLACK)
        return far


def _reference(peers: Sequence[CohortSum]) -> _Reference:
    centre = median(np.stack([one.mean for one in peers[:: math.ceil(len(peers) / CENTRE_ROWS)]]))
    yardstick = max(float(np.quantile(_distances(peers, centre), 0.25)), LEAST_YARDSTICK)
    return _Reference(centre, yardstick, float(np.median(_pulls(peers, centre))))


def _pulls(sums: Sequence[CohortSum], centre: Floats) -> Doubles:
    length = float(np.linalg.norm(centre)) + 1e-12
    return np.array([float(one.mean @ centre) / length for one in sums])


def _distances(sums: Sequence[CohortSum], centre: Floats) -> Doubles:
    """In clips, scaled so that cohorts of any size compare."""
    return np.array(
        [float(np.linalg.norm(one.mean - centre)) * math.sqrt(len(one.survivors)) for one in sums]
    )
