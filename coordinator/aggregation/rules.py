"""Combines the cohort sums that passed screening into one direction.

Median and trimmed mean follow Yin et al. (2018), and centred clipping Karimireddy et al. (2021).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from coordinator.aggregation.sums import CohortSum
from fleet_core.arrays import Floats
from fleet_core.job.spec import Trust
from fleet_core.kernels import robust
from fleet_core.kernels.prune import Mask, spread

CLIPPING_STEPS = 3


def combine(sums: Sequence[CohortSum], weights: Sequence[float], trust: Trust) -> Floats:
    """A full vector of shared weights' changes, per unit of learning rate. Every weight must be positive.

    Only sums under one mask can be compared, so the rule runs on each mask's, and the results are averaged.
    """
    by_mask: defaultdict[Mask, list[int]] = defaultdict(list)
    for place, one in enumerate(sums):
        by_mask[one.mask].append(place)
    direction = np.zeros(sums[0].mask.size, np.float32)
    for mask, places in by_mask.items():
        rows = np.stack([sums[place].mean * np.float32(sums[place].clip) for place in places])
        shares = np.array([weights[place] for place in places]) / sum(weights)
        combined = RULES[trust.rule](rows, (shares / shares.sum()).astype(np.float32), trust)
        direction += np.float32(shares.sum()) * spread(combined, mask)
    return direction


def _mean(rows: Floats, shares: Floats, _trust: Trust) -> Floats:
    return shares @ rows


def _median(rows: Floats, _shares: Floats, _trust: Trust) -> Floats:
    return robust.median(rows)


def _trimmed_mean(rows: Floats, _shares: Floats, trust: Trust) -> Floats:
    return robust.trimmed_mean(rows, min(round(trust.trim * len(rows)), (len(rows) - 1) // 2))


def _centred_clip(rows: Floats, shares: Floats, _trust: Trust) -> Floats:
    """Starts at the median, and lets no row pull from further away than the middle one lies."""
    centre = robust.median(rows)
    for _ in range(CLIPPING_STEPS):
        offsets = rows - centre
        lengths = np.linalg.norm(offsets, axis=1)
        centre = centre + (shares * np.minimum(np.median(lengths) / np.maximum(lengths, 1e-30), 1)) @ offsets
    return centre


RULES: dict[str, Callable[[Floats, Floats, Trust], Floats]] = {
    "mean": _mean,
    "median": _median,
    "trimmed-mean": _trimmed_mean,
    "centred-clip": _centred_clip,
}
