"""What the coordinator learns from a cohort: who was in it, and at most their sum."""

from dataclasses import dataclass

from fleet_core.arrays import Floats
from fleet_core.kernels.prune import Mask


@dataclass(frozen=True)
class CohortSum:
    survivors: tuple[str, ...]
    mean: Floats  # of the survivors' kept values, in units of `clip`, so that one update's norm is about 1
    mask: Mask  # the same for all cohorts that were seated in one round
    clip: float
    bound: float  # on the norm of `mean`. Honest members never pass it, rounding and noise included
    noise: float  # the expected norm of the privacy noise in `mean`
    clipped_share: float | None  # of the survivors, as they told it: noisy, and false if one of them lied
    staleness: float  # versions published since the survivors' bases, on average


@dataclass(frozen=True)
class Outcome:
    members: tuple[str, ...]
    silent: frozenset[str]  # missed a step
    suspects: frozenset[str]  # their shares were not what had been promised
    sum: CohortSum | None  # None if the cohort was abandoned
